"""Read and clean each pair of languages into a working folder, from which a job can resume."""

import enum
import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmt.config.settings import Config
from nmt.corpus.diagnosis import Sample, diagnose
from nmt.corpus.filters import FACTS, REASONS, HashSet, compose, drop_repeats, filter_block
from nmt.corpus.inputs import CorpusInputs
from nmt.corpus.multilingual_inputs import RowsOfPair
from nmt.corpus.places import Inputs, files_of
from nmt.corpus.prepared import DROPPED, column_suffix
from nmt.corpus.report import Report, explain_emptiness, make_report
from nmt.errors import NmtError
from nmt.formats.reader import BLOCK_PAIRS, Block, Reader, parsed
from nmt.progress import Reporter, counted
from nmt.runtime.processes import map_on_all_cores
from nmt.storage.files import hash_text
from nmt.storage.migrations import FORMAT_VERSION
from nmt.storage.records import Journal
from nmt.text.directions import Direction, listed
from nmt.text.lines import encode_lines, is_encodable, read_lines
from nmt.text.overlap import Hashes, SentenceSet

SPLITS = ("train", "valid", "test")  # A cleaned training pair ends up in one of these.
DROPPED_PAIR = len(SPLITS)  # This marks a cleaned training pair that ends up in none.
EXAMPLES_PER_REASON = 5
_INPUTS_LISTED = 20
# Unlike a split's files, these have no dot.
_FACTS, _SENTENCES, _PLACES, _LEFT = "facts", "sentences", "places", "dropped-from-documents"
# A pair's file is an index in the journal's list. Its document is a hash, or 0 if it has none.
_PLACE = np.dtype([("file", "<u4"), ("line", "<u4"), ("document", "<u8"), ("role", "u1")])

_Kept = tuple[list[str], list[str], Sample]  # This holds a block's sources, targets and sample.


class Role(enum.IntEnum):
    """Only a usual pair may be held out."""

    USUAL = 0
    DOUBTFUL = 1  # The aligner was not sure of it.
    DICTIONARY = 2


def clean(
    folder: Path, inputs: CorpusInputs, config: Config, fingerprint: str, reporter: Reporter
) -> list["LanguagePair"]:
    folder.mkdir(exist_ok=True)
    pairs = []
    for number, (languages, own) in enumerate(inputs.by_pair.items()):
        pair = LanguagePair(folder / str(number), languages, config, fingerprint, reporter)
        pair.read(own)
        pairs.append(pair)
    _check_each_input_served(pairs, inputs, reporter)
    return pairs


class LanguagePair:
    """This class holds the cleaned text of one pair of languages, and each training pair's fate.

    It appends each input to its split's files. A journal records the inputs that are complete.
    """

    def __init__(
        self,
        folder: Path,
        languages: Direction,
        config: Config,
        fingerprint: str,
        reporter: Reporter,
    ) -> None:
        self.folder, self.languages, self.reporter = folder, languages, reporter
        self.corpus, self.cleaning, self.tags = config.corpus, config.cleaning, config.tags
        self.tag = f"{config.corpus.source_tag} " if config.corpus.source_tag else ""
        self.is_raw = not config.corpus.iwslt14 and not config.subwords.keeps_cuts
        # These name the files of the extra columns, as the languages name those of the texts.
        self.columns = list(map(column_suffix, range(len(config.corpus.extra_columns))))
        self.given: list[str] = []  # The inputs gave these splits, besides training.
        self.held_out = SentenceSet()  # The training pairs are checked against these sentences.
        # Each training pair has an index in `SPLITS`, or `DROPPED_PAIR`. Later steps change these.
        self.assigned = np.zeros(0, np.uint8)
        self._journal = Journal(folder, f"{fingerprint} {FORMAT_VERSION} {_PLACE}")
        self._journal.append(dict.fromkeys([DROPPED, _FACTS, _SENTENCES, _PLACES, _LEFT], b""))
        dropped = {reason: {"count": 0, "examples": []} for reason in REASONS}
        # These say what was dropped from training, skipped elsewhere, changed, or found suspect.
        self.findings: dict[str, Any] = self._journal.state.setdefault(
            "findings", {"dropped": dropped, "skipped": {}, "changed": {}, "warnings": []}
        )
        self._files: list[str] = self._journal.state.setdefault("files", [])
        self._earlier_pairs = HashSet()
        self._earlier_pairs.add(self.facts()["pair"])

    def read(self, inputs: Inputs) -> None:
        """Read the validation and test sets, and then clean the training text against them."""
        sets = [split for split in inputs if split != "train"]
        paths: list[Path] = []
        # The report lists its findings in this order.
        for split in sets if self.corpus.is_multilingual else reversed(sets):
            if not self._read_split(split, inputs[split]):
                continue
            self.given.append(split)
            # Such a set checks that a model can learn its text, so it keeps no pair out.
            if "train" in inputs and files_of(inputs, split) == files_of(inputs, "train"):
                self.reporter.warn(
                    f"The {split} split is the training text of {self.languages}, so its scores "
                    "will be too high."
                )
            else:
                paths += [self.file(split, language) for language in self.languages]
        self.held_out = SentenceSet.in_files(paths, self.tags)
        self.assigned = np.zeros(self._read_split("train", inputs.get("train", [])), np.uint8)

    def file(self, split: str, language: str) -> Path:
        return self.folder / f"{split}.{language}"

    def facts(self) -> NDArray[np.void]:
        """Read the `FACTS` of each training pair that has been cleaned so far."""
        return np.fromfile(self.folder / _FACTS, FACTS)

    def sentences(self) -> Hashes:
        """Memory-map the hashes of both sides of the training pairs. There must be some pairs."""
        return np.memmap(self.folder / _SENTENCES, np.uint64, "r").reshape(-1, 2)

    def places(self) -> NDArray[np.void]:
        """Memory-map the `_PLACE` of each training pair. There must be some pairs."""
        return np.memmap(self.folder / _PLACES, _PLACE, "r")

    def dropped_from_documents(self) -> NDArray[np.uint64]:
        """Return the hashes of the dropped pairs' documents, and those of their sources."""
        return np.fromfile(self.folder / _LEFT, "<u8").reshape(-1, 2).T

    def places_of(self, rows: NDArray[np.intp]) -> list[tuple[str, int]]:
        """Return the file and the line that each of these training pairs came from."""
        return [(self._files[file], line) for file, line, *_ in self.places()[rows].tolist()]

    def texts(self, is_wanted: NDArray[np.bool_]) -> Iterator[tuple[str, str]]:
        """Yield the marked training pairs, without the source's tag."""
        if is_wanted.any():
            sides = (read_lines(self.file("train", language)) for language in self.languages)
            for source, target in itertools.compress(zip(*sides, strict=True), is_wanted.tobytes()):
                yield source.removeprefix(self.tag), target

    def lines(self, split: str, language: str) -> Iterator[bytes]:
        """Yield one side of a split that was given, or of the training pairs assigned to it."""
        if split in self.given:
            with self.file(split, language).open("rb") as lines:
                yield from lines
        elif split in SPLITS and (wanted := self.assigned == SPLITS.index(split)).any():
            with self.file("train", language).open("rb") as lines:
                yield from itertools.compress(lines, wanted.tobytes())

    def has_rows_from(self, split: str, file: str) -> bool:
        """Return whether the input that starts with `file` has text in both languages."""
        return file in self._progress(split)["with_rows"]

    def record_dropped(self, is_dropped: NDArray[np.bool_], reason: str) -> None:
        """List training pairs that passed the cleaning as dropped."""
        texts, rows = self.texts(is_dropped), np.flatnonzero(is_dropped)
        for start in range(0, len(rows), BLOCK_PAIRS):
            places = self.places_of(rows[start : start + BLOCK_PAIRS])
            drops = [
                {"split": "train", "reason": reason, "file": file, "line": line}
                | {"source": source, "target": target}
                for (file, line), (source, target) in zip(places, texts, strict=False)
            ]
            self._count(self._append_drops(drops))

    def report(self) -> Report:
        sizes = {split: int(np.sum(self.assigned == index)) for index, split in enumerate(SPLITS)}
        held_out = {split: size for split, size in sizes.items() if size and split != "train"}
        words = self.facts()["words"][self.assigned == 0]
        return make_report(self.findings, words, self.languages, held_out)

    def _progress(self, split: str) -> dict[str, Any]:
        splits = self._journal.state.setdefault("splits", {})
        return splits.setdefault(split, {"inputs": 0, "pairs": 0, "with_rows": []})

    def _read_split(self, split: str, readers: list[Reader]) -> int:
        """Read the inputs that are not yet on disk, and return the split's number of pairs."""
        done = self._progress(split)
        if split == "train" and done["inputs"]:
            self.reporter.note(f"Continuing after {done['inputs']} of {len(readers)} inputs.")
        for reader in readers[done["inputs"] :]:
            file, sample, pairs, has_rows = reader.files[0], Sample(), 0, False
            blocks = self._cleaned(reader) if split == "train" else self._held_out(split, reader)
            with self.reporter.task(f"Reading {file.name}", "pairs") as advance:
                for sources, targets, block_sample in blocks:
                    self._append_pairs(split, sources, targets)
                    sample.extend(block_sample)
                    pairs += len(sources)
                    has_rows = split == "train" or pairs > 0  # Rows that cleaning drops count too.
                    advance(len(sources))
            if self.corpus.is_multilingual:  # The input may serve other pairs of languages.
                done["with_rows"] += [str(file)] if has_rows else []
            elif not pairs:
                self.findings["warnings"].append(f"{file} gives no {split} pairs.")
            elif 1 < len(readers) <= _INPUTS_LISTED:
                self.reporter.note(f"{file}: {counted(pairs, f'{split} pair')}.")
            if self._is_dictionary(reader):  # The lengths of words and glosses need not agree.
                sample.windows.clear()
            if not self.corpus.treebank:  # A treebank is tokenised, and its trees are no language.
                self.findings["warnings"] += diagnose(
                    sample, str(file), self.languages, self.is_raw
                )
            done["inputs"] += 1
            done["pairs"] += pairs
            self._journal.commit()
        if not done["pairs"]:
            self._check_empty_split(split, readers)
        return done["pairs"]

    def _check_empty_split(self, split: str, readers: list[Reader]) -> None:
        """Refuse a split without pairs, except a multilingual corpus's validation or test set."""
        why = explain_emptiness(self.findings, split)
        if readers and not self.corpus.is_multilingual:
            raise NmtError(f"{readers[0].files[0]} gives no {split} pairs. {why}")
        if split == "train" and self.corpus.is_multilingual:
            if lacking := [r for r in readers if isinstance(r, RowsOfPair) and r.complaint]:
                why = str(lacking[0].complaint)
            elif not self._progress(split)["with_rows"]:
                why = "No row of any input has text in both languages."
            raise NmtError(f"There are no {self.languages} training pairs. {why}")

    def _cleaned(self, reader: Reader) -> Iterator[_Kept]:
        changed = self.findings["changed"]
        is_dictionary, cleaning = self._is_dictionary(reader), self.cleaning
        if is_dictionary:  # A word may need a long gloss, or be the same in both languages.
            cleaning = replace(cleaning, max_ratio=None, drop_copies=False)
        work = functools.partial(filter_block, cleaning, self.languages, self.tags)
        for filtered in map_on_all_cores(work, reader.blocks(self.reporter)):
            drop_repeats(filtered, self.cleaning, self.held_out, self._earlier_pairs)
            places = self._places_in(filtered.block, is_dictionary)
            about_kept = {_FACTS: filtered.facts, _SENTENCES: filtered.sentences, _PLACES: places}
            self._journal.append(
                {name: a[filtered.kept].tobytes() for name, a in about_kept.items()}
            )
            if filtered.block.links:
                left = np.stack([places["document"], filtered.facts["source"]], axis=1)
                self._journal.append({_LEFT: np.delete(left, filtered.kept, axis=0).tobytes()})
            self._count(self._record_drops("train", filtered.block, filtered.dropped))
            changed |= {name: changed.get(name, 0) + n for name, n in filtered.changes.items()}
            self._append_cells("train", filtered.block, filtered.dropped)
            sources, targets = filtered.kept_sides()
            yield sources, targets, filtered.sample

    def _is_dictionary(self, reader: Reader) -> bool:
        return self.corpus.is_dictionary(reader.files[0].path)

    def _places_in(self, block: Block, is_dictionary: bool) -> NDArray[np.void]:
        if self._files[-1:] != [block.file]:
            self._files.append(block.file)
        places = np.zeros(len(block.lines), _PLACE)
        places["file"], places["line"] = len(self._files) - 1, block.lines
        if is_dictionary:
            places["role"] = Role.DICTIONARY
        elif block.links:
            places["document"] = [
                hash_text(link.document) if link.document else 0 for link in block.links
            ]
            places["role"][[link.is_doubtful for link in block.links]] = Role.DOUBTFUL
        return places

    def _count(self, drops: Iterable[dict[str, Any]]) -> None:
        for drop in drops:
            blank = {"count": 0, "examples": []}
            entry = self.findings["dropped"].setdefault(drop["reason"], blank)
            entry["count"] += 1
            if len(entry["examples"]) < EXAMPLES_PER_REASON:
                entry["examples"].append(_as_example(drop))

    def _held_out(self, split: str, reader: Reader) -> Iterator[_Kept]:
        """Yield every pair of a held-out input, apart from those that the file marks as no pair."""
        tidy = compose if self.cleaning.compose_accents else list
        blank = 0
        for block in map(parsed, reader.blocks(self.reporter)):
            _refuse_damage(block, split)
            sources, targets = (
                tidy([line for index, line in enumerate(lines) if index not in block.skipped])
                for lines in (block.sources, block.targets)
            )
            blank += sum(not all(map(str.strip, p)) for p in zip(sources, targets, strict=True))
            for drop in self._record_drops(split, block, block.skipped):
                counts = self.findings["skipped"].setdefault(split, {})
                counts[drop["reason"]] = counts.get(drop["reason"], 0) + 1
            self._append_cells(split, block, block.skipped)
            yield sources, targets, Sample.of(block)
        if blank:
            self.findings["warnings"].append(
                f"{reader.files[0]}: the {split} split keeps {counted(blank, 'pair')} with a "
                "blank side."
            )

    def _append_pairs(self, split: str, sources: list[str], targets: list[str]) -> None:
        if self.tag:
            sources = [self.tag + line for line in sources]
        sides = zip(self.languages, (sources, targets), strict=True)
        self._journal.append({f"{split}.{lang}": encode_lines(lines) for lang, lines in sides})

    def _append_cells(self, split: str, block: Block, left_out: Mapping[int, str]) -> None:
        """Keep the extra columns of a block's pairs. An input that is no table has empty cells."""
        for number, column in enumerate(self.columns):
            cells = (
                block.extra[row][number] if block.extra and block.extra[row] else ""
                for row in range(len(block.lines))
                if row not in left_out
            )
            self._journal.append({f"{split}.{column}": encode_lines(cells)})

    def _record_drops(
        self, split: str, block: Block, reasons: Mapping[int, str]
    ) -> list[dict[str, Any]]:
        """Add the pairs at these indices to the file of dropped pairs, and return its entries."""
        drops = [
            {"split": split, "reason": reason, "file": block.file, "line": block.lines[index]}
            | {"source": block.sources[index], "target": block.targets[index]}
            for index, reason in sorted(reasons.items())
        ]
        return self._append_drops(drops)

    def _append_drops(self, drops: list[dict[str, Any]]) -> list[dict[str, Any]]:
        lines = "".join(f"{json.dumps(drop, ensure_ascii=False)}\n" for drop in drops)
        self._journal.append({DROPPED: lines.encode(errors="replace")})
        return drops


def _check_each_input_served(
    pairs: Sequence[LanguagePair], inputs: CorpusInputs, reporter: Reporter
) -> None:
    """Refuse a multi-way input without pairs. Note one that lacks a language, as after a typo."""
    for split, readers in inputs.all_together().items():
        served: dict[str, list[Direction]] = {}  # A key is a file, or the place of aligned files.
        for reader in (each for each in readers if isinstance(each, RowsOfPair)):
            file = str(reader.files[0])
            own = [p.languages for p in pairs if p.has_rows_from(split, file)]
            if not own:
                why = reader.complaint or "None of its rows has text in two of the languages."
                raise NmtError(f"{file} gives no {split} pairs in any direction. {why}")
            served.setdefault(reader.place if reader.files[1:] else file, []).extend(own)
        for name, own in served.items():
            if len(set(own)) < len(pairs):
                reporter.note(f"{name} gives {split} pairs for {listed(dict.fromkeys(own))} only.")


def _refuse_damage(block: Block, split: str) -> None:
    for index, texts in enumerate(zip(block.sources, block.targets, strict=True)):
        reason = block.skipped.get(index) if is_encodable("".join(texts)) else "not_utf8"
        if reason in ("malformed", "not_utf8"):
            raise NmtError(
                f"{block.file}, line {block.lines[index]}: {REASONS[reason]}. Mend it: no pair is "
                f"dropped from the {split} split."
            )


def _as_example(drop: dict[str, Any]) -> dict[str, Any]:
    texts = {key: drop[key][:200].encode(errors="replace").decode() for key in ("source", "target")}
    return {"file": drop["file"], "line": drop["line"], **texts}
