"""Write a multilingual corpus: clean each pair of languages, hold sentences out of all of them,
and then store each language's text once.
"""

import itertools
import json
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from nmt.config.settings import Config
from nmt.corpus import holdout
from nmt.corpus.bitext import LINE_NUMBER
from nmt.corpus.cleaning import hash_source
from nmt.corpus.holdout import DROPPED_PAIR, SPLITS, Earlier
from nmt.corpus.inputs import Inputs, is_the_training_text
from nmt.corpus.multilingual_inputs import MultiwayInputs, RowsOfPair
from nmt.corpus.prepared import DROPPED, Corpus
from nmt.corpus.report import Report, explain_emptiness, make_report
from nmt.corpus.writing import SplitWriter
from nmt.errors import NmtError
from nmt.progress import Reporter, counted
from nmt.text.directions import Direction, languages_of, listed
from nmt.text.overlap import Hashes, SentenceSet

# This folder in the corpus holds each pair's cleaned text. An interrupted job resumes from it.
BY_PAIR = ".pairs"
_HASHES = np.dtype([("exact", "<u8"), ("rank", "<u8")])

Bitexts = dict[str, list[dict[str, Any]]]  # This has the manifest's entries for each split.


@dataclass
class _Pair:
    """This class holds the cleaned text of one pair of languages."""

    languages: Direction
    writer: SplitWriter
    given: list[str]  # The inputs gave these splits, besides training.
    hashes: NDArray[np.void]  # [2, training pairs]
    assigned: NDArray[np.uint8] = field(init=False)  # Each training pair has an index in `SPLITS`.

    def __post_init__(self) -> None:
        self.assigned = np.zeros(self.hashes.shape[1], np.uint8)

    def touching(self, sentences: SentenceSet) -> NDArray[np.bool_]:
        """Return a mask of the training pairs that have one of `sentences` on either side."""
        return sentences.touches(self.writer.sentences())

    def lines(self, split: str, language: str, wanted: NDArray[np.bool_] | None) -> Iterator[bytes]:
        with (self.writer.folder / f"{split}.{language}").open("rb") as lines:
            yield from lines if wanted is None else itertools.compress(lines, wanted.tobytes())

    def held_out_text(self, split: str, language: str) -> bytes:
        if split in self.given:
            return b"".join(self.lines(split, language, None))
        if split not in SPLITS:
            return b""
        return b"".join(self.lines("train", language, self.assigned == SPLITS.index(split)))


def training_file(language: str) -> str:
    """Name a language's training file. Other tools would take train.en for an aligned file."""
    return f"train.{language}.lines"


def write_multiway(
    folder: Path,
    inputs: MultiwayInputs,
    config: Config,
    fingerprint: str,
    earlier: Corpus | None,
    reporter: Reporter,
) -> tuple[Bitexts, dict[str, Report]]:
    """Fill `folder`. Return what it holds, and a report for each pair of languages."""
    work = folder.with_name(BY_PAIR)
    work.mkdir(exist_ok=True)
    pairs = [
        _cleaned(work / str(number), languages, own, config, fingerprint, reporter)
        for number, (languages, own) in enumerate(inputs.by_pair.items())
    ]
    _check_each_input_served(pairs, inputs, reporter)
    _hold_out(pairs, inputs, config, earlier, reporter)

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    bitexts = {"train": _write_training_text(folder, pairs)}
    for split in dict.fromkeys([*inputs.all_together(), *SPLITS]):
        if split != "train" and (entries := _write_held_out_text(folder, split, pairs)):
            bitexts[split] = entries
    with (folder / DROPPED).open("wb") as dropped:
        for pair in pairs:
            pair.writer.record_held_out(pair.assigned == DROPPED_PAIR)
            dropped.writelines(_dropped_pairs(pair))
    return bitexts, {str(pair.languages): _report(pair) for pair in pairs}


def _cleaned(
    folder: Path,
    languages: Direction,
    inputs: Inputs,
    config: Config,
    fingerprint: str,
    reporter: Reporter,
) -> _Pair:
    own_config = replace(config, corpus=config.corpus.of_pair(languages))
    writer = SplitWriter(folder, own_config, fingerprint, reporter, is_one_of_several=True)
    given = [s for s, readers in inputs.items() if s != "train" and writer.write(s, readers)]
    writer.held_out = writer.sentences_of(s for s in given if not is_the_training_text(inputs, s))
    if not writer.write("train", inputs.get("train", [])):
        readers = [each for each in inputs.get("train", []) if isinstance(each, RowsOfPair)]
        complaints = [str(each.complaint) for each in readers if each.complaint]
        if complaints:
            why = complaints[0]
        elif any(each.complete for each in readers):
            why = explain_emptiness(writer.findings, "train")
        else:
            why = "No row of any input has text in both languages."
        raise NmtError(f"There are no {languages} training pairs. {why}")
    for reader in itertools.chain(*inputs.values()):
        if isinstance(reader, RowsOfPair) and reader.incomplete and not reader.complaint:
            reporter.note(
                f"{reader.files[0]}: {languages} leaves out {counted(reader.incomplete, 'row')} "
                "without one of the two languages."
            )
    hashes = np.stack([_hashes(folder / f"train.{language}") for language in languages])
    return _Pair(languages, writer, given, hashes)


def _hashes(path: Path) -> NDArray[np.void]:
    """Return two hashes of each line: one of its exact bytes, and one to rank it for hold-out."""
    with path.open("rb") as lines:
        both = ((xxhash.xxh3_64_intdigest(line), hash_source(line[:-1].decode())) for line in lines)
        return np.fromiter(both, _HASHES)


def _check_each_input_served(
    pairs: Sequence[_Pair], inputs: MultiwayInputs, reporter: Reporter
) -> None:
    """Refuse an input without pairs. Note one that lacks a language: a header may be misspelt."""
    for split, readers in inputs.all_together().items():
        served: dict[str, list[Direction]] = {}  # A key is a file, or the place of aligned files.
        for reader in (each for each in readers if isinstance(each, RowsOfPair)):
            file = str(reader.files[0])
            own = [p.languages for p in pairs if p.writer.pairs_read(split, file)]
            if not own:
                why = reader.complaint or "None of its rows has text in two of the languages."
                raise NmtError(f"{file} gives no {split} pairs in any direction. {why}")
            served.setdefault(reader.place if reader.files[1:] else file, []).extend(own)
        for name, own in served.items():
            if len(set(own)) < len(pairs):
                reporter.note(f"{name} gives {split} pairs for {listed(dict.fromkeys(own))} only.")


def _hold_out(
    pairs: Sequence[_Pair],
    inputs: MultiwayInputs,
    config: Config,
    earlier: Corpus | None,
    reporter: Reporter,
) -> None:
    """Fill in each pair's `assigned`, so that no held-out sentence is left in any training pair."""
    _warn_of_sets_that_are_the_training_text(pairs, inputs, reporter)
    given = SentenceSet(pair.writer.held_out.hashes for pair in pairs)
    if config.cleaning.drop_overlap:
        _drop_pairs_with(given, pairs)
    else:
        for pair in pairs:
            pair.writer.report_overlap(given)

    held = {split: SentenceSet() for split in SPLITS[1:]}
    may_hold_out = config.holdout.valid != 0 or config.holdout.test != 0
    if not (earlier and may_hold_out and holdout.seed_of(earlier) == config.holdout.seed):
        earlier = None
    known = holdout.trained_on_so_far(earlier, config.tags)
    before: dict[str, Earlier] = {}  # The keys are languages.
    for pair in pairs:
        free, language = np.flatnonzero(pair.assigned == 0), pair.languages.source
        sources = pair.hashes["rank"][0, free]
        if language not in before:
            fresh = Earlier({}, config.holdout.seed)
            before[language] = Earlier.of(earlier, language) if earlier else fresh
        # Where rows are multi-way, this pair of languages holds out the rows that earlier pairs
        # held out. Otherwise each pair would cost all the others some training text.
        taken = {split: sources[pair.touching(held[split])[free]] for split in held}
        splits = holdout.with_validation_as_one(pair.given, inputs.validation_sets)
        then = before[language].and_also(taken | {"train": sources[pair.touching(known)[free]]})
        assigned = holdout.assign(sources, splits, config.holdout, then)
        pair.writer.findings["warnings"] += then.warnings_about(sources[assigned > 0])
        pair.assigned[free] = assigned
        for split in held:
            own = pair.writer.sentences()[pair.assigned == SPLITS.index(split)]
            held[split] = SentenceSet([held[split].hashes, own])
    _drop_pairs_with(SentenceSet(each.hashes for each in held.values()), pairs)


def _warn_of_sets_that_are_the_training_text(
    pairs: Sequence[_Pair], inputs: MultiwayInputs, reporter: Reporter
) -> None:
    for pair in pairs:
        for split in pair.given:
            if is_the_training_text(inputs.by_pair[pair.languages], split):
                reporter.warn(
                    f"The {split} split of {pair.languages} is the training text, so its scores "
                    "will be too high."
                )


def _drop_pairs_with(sentences: SentenceSet, pairs: Sequence[_Pair]) -> None:
    for pair in pairs:
        pair.assigned[pair.touching(sentences) & (pair.assigned == 0)] = DROPPED_PAIR
        if pair.assigned.all():
            raise NmtError(
                f"Every {pair.languages} training pair has a sentence that is held out in some "
                "direction. Give smaller or other validation and test sets."
            )


def _write_training_text(folder: Path, pairs: Sequence[_Pair]) -> list[dict[str, Any]]:
    numbers: dict[tuple[Direction, str], NDArray[np.uint32]] = {}  # Each side has its line numbers.
    for language in languages_of(pair.languages for pair in pairs):
        own = [pair for pair in pairs if language in pair.languages]
        hashes = [p.hashes["exact"][p.languages.index(language), p.assigned == 0] for p in own]
        is_first, lines = _first_occurrences(np.concatenate(hashes))
        texts = itertools.chain(*(p.lines("train", language, p.assigned == 0) for p in own))
        with (folder / training_file(language)).open("wb") as stream:
            stream.writelines(itertools.compress(texts, is_first.tobytes()))
        shares = np.split(lines, np.cumsum(list(map(len, hashes)))[:-1])
        numbers |= {(p.languages, language): share for p, share in zip(own, shares, strict=True)}

    entries = []
    for languages in (pair.languages for pair in pairs):
        index = np.stack([numbers[languages, language] for language in languages], axis=1)
        index.tofile(folder / (name := f"train.{languages}.pairs"))
        files = list(map(training_file, languages))
        entries.append({"languages": languages, "pairs": len(index), "files": files, "index": name})
    return entries


def _first_occurrences(hashes: Hashes) -> tuple[NDArray[np.bool_], NDArray[np.uint32]]:
    """Return a mask of first occurrences, and each line's number once the repeats are removed."""
    _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
    is_first = np.zeros(len(hashes), bool)
    is_first[first] = True
    return is_first, (is_first.cumsum() - 1).astype(LINE_NUMBER)[first][kind]


def _write_held_out_text(folder: Path, split: str, pairs: Sequence[_Pair]) -> list[dict[str, Any]]:
    """Write a split as aligned files, which other tools can read. Equal texts share one file."""
    sides = {
        (pair.languages, language): text
        for pair in pairs
        for language in pair.languages
        if (text := pair.held_out_text(split, language))
    }
    names: dict[tuple[str, bytes], str] = {}
    versions = Counter(language for language, _ in {(c, text) for (_, c), text in sides.items()})
    for (languages, language), text in sides.items():
        if (language, text) not in names:
            prefix = split if versions[language] == 1 else f"{split}.{languages}"
            names[language, text] = f"{prefix}.{language}"
            (folder / names[language, text]).write_bytes(text)
    return [
        {
            "languages": languages,
            "pairs": sides[languages, languages.source].count(b"\n"),
            "files": [names[language, sides[languages, language]] for language in languages],
        }
        for languages in dict.fromkeys(languages for languages, _ in sides)
    ]


def _dropped_pairs(pair: _Pair) -> Iterator[bytes]:
    with (pair.writer.folder / DROPPED).open("rb") as lines:
        for drop in map(json.loads, lines):
            entry = {"languages": str(pair.languages), **drop}
            yield f"{json.dumps(entry, ensure_ascii=False)}\n".encode()


def _report(pair: _Pair) -> Report:
    words = pair.writer.facts()["words"][pair.assigned == 0]
    return make_report(pair.writer.findings, words, pair.languages, holdout.count(pair.assigned))
