"""Write a corpus's files from its cleaned pairs of languages: the splits and the manifest.

A corpus of one direction has aligned files. A multilingual one stores each language's training
sentences once, with an index for each pair of languages.
"""

import dataclasses
import itertools
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from nmt.config.settings import Config
from nmt.config.validation import as_flat
from nmt.corpus.bitext import LINE_NUMBER
from nmt.corpus.cleaning import SPLITS, LanguagePair
from nmt.corpus.inputs import CorpusInputs
from nmt.corpus.origin import Origin
from nmt.corpus.prepared import DROPPED, MANIFEST, REPORTS, Corpus
from nmt.corpus.public import Credit
from nmt.storage.files import file_hash
from nmt.storage.migrations import deciding_settings
from nmt.storage.records import write_record
from nmt.text.directions import Direction, languages_of, sources_of, targets_of
from nmt.text.lines import read_lines
from nmt.text.overlap import Hashes

Entries = list[dict[str, Any]]  # The manifest describes each bitext of a split in this form.

_ALPHABET_LINES = 20_000


def foreseen_files(inputs: CorpusInputs) -> list[str]:
    """Name the files of the splits that are certain before any text is read."""
    languages = languages_of(inputs.directions)
    if len(inputs.directions) > 1:
        return list(map(_lines_file, languages))
    return [f"{split}.{language}" for split in inputs.all_together() for language in languages]


def write_splits(
    folder: Path, pairs: Sequence[LanguagePair], inputs: CorpusInputs
) -> dict[str, Entries]:
    """Write the splits and the dropped pairs. This uses up the working files of `pairs`."""
    sets = dict.fromkeys([*inputs.all_together(), *SPLITS])
    del sets["train"]
    held_out = {split: _write_held_out_text(folder, split, pairs) for split in sets}
    for pair, split in itertools.product(pairs, ["train", *sets]):
        _write_columns(folder, split, pair)
    write = _write_by_language if len(inputs.directions) > 1 else _write_aligned
    splits = {"train": write(folder, pairs), **held_out}
    return {split: entries for split, entries in splits.items() if entries}


def _write_held_out_text(folder: Path, split: str, pairs: Sequence[LanguagePair]) -> Entries:
    """Write a split as aligned files, which other tools can read. Equal texts share one file."""
    sides = {
        (pair.languages, language): text
        for pair in pairs
        for language in pair.languages
        if (text := b"".join(pair.lines(split, language)))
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


def _write_columns(folder: Path, split: str, pair: LanguagePair) -> None:
    for column in pair.columns if any(pair.lines(split, pair.languages.source)) else ():
        with (folder / f"{split}.{column}").open("wb") as stream:
            stream.writelines(pair.lines(split, column))


def _write_aligned(folder: Path, pairs: Sequence[LanguagePair]) -> Entries:
    """Write the training text and the dropped pairs of a corpus of one direction."""
    (pair,) = pairs
    (pair.folder / DROPPED).rename(folder / DROPPED)
    if not (count := int(np.sum(pair.assigned == 0))):
        return []
    files = [pair.file("train", language) for language in pair.languages]
    for language, file in zip(pair.languages, files, strict=True):
        if count == len(pair.assigned):
            file.rename(folder / file.name)
        else:
            with (folder / file.name).open("wb") as stream:
                stream.writelines(pair.lines("train", language))
            file.unlink()  # The disk need not hold both sides twice.
    return [{"languages": pair.languages, "pairs": count, "files": [file.name for file in files]}]


def _write_by_language(folder: Path, pairs: Sequence[LanguagePair]) -> Entries:
    """Write the training text and the dropped pairs of a multilingual corpus."""
    with (folder / DROPPED).open("wb") as dropped:
        for pair in pairs:
            with (pair.folder / DROPPED).open("rb") as drops:
                for drop in map(json.loads, drops):
                    entry = {"languages": str(pair.languages), **drop}
                    dropped.write(f"{json.dumps(entry, ensure_ascii=False)}\n".encode())

    numbers: dict[tuple[Direction, str], NDArray[np.uint32]] = {}  # Each side has its line numbers.
    for language in languages_of(pair.languages for pair in pairs):
        own = [pair for pair in pairs if language in pair.languages]
        hashes = [
            np.fromiter(map(xxhash.xxh3_64_intdigest, pair.lines("train", language)), np.uint64)
            for pair in own
        ]
        is_first, lines = _first_occurrences(np.concatenate(hashes))
        texts = itertools.chain(*(pair.lines("train", language) for pair in own))
        with (folder / _lines_file(language)).open("wb") as stream:
            stream.writelines(itertools.compress(texts, is_first.tobytes()))
        shares = np.split(lines, np.cumsum(list(map(len, hashes)))[:-1])
        numbers |= {(p.languages, language): share for p, share in zip(own, shares, strict=True)}

    entries = []
    for languages in (pair.languages for pair in pairs):
        index = np.stack([numbers[languages, language] for language in languages], axis=1)
        index.tofile(folder / (name := f"train.{languages}.pairs"))
        files = list(map(_lines_file, languages))
        entries.append({"languages": languages, "pairs": len(index), "files": files, "index": name})
    return entries


def _lines_file(language: str) -> str:
    """Name a language's training file. Other tools would take train.en for an aligned file."""
    return f"train.{language}.lines"


def _first_occurrences(hashes: Hashes) -> tuple[NDArray[np.bool_], NDArray[np.uint32]]:
    """Return a mask of first occurrences, and each line's number once the repeats are removed."""
    _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
    is_first = np.zeros(len(hashes), bool)
    is_first[first] = True
    return is_first, (is_first.cumsum() - 1).astype(LINE_NUMBER)[first][kind]


def write_manifest(
    folder: Path,
    splits: dict[str, Entries],
    inputs: CorpusInputs,
    config: Config,
    origin: Origin,
    earlier: Corpus | None,
    credits: list[Credit],
) -> None:
    directions = inputs.directions
    if len(directions) > 1:
        layout = {"directions": directions, "bitexts": splits}
        files = sorted(path.name for path in folder.iterdir() if path.name != DROPPED)
    else:  # `Corpus.at` derives this layout from the languages and the splits.
        layout, files = {}, [name for (entry,) in splits.values() for name in entry["files"]]
        files += sorted(path.name for path in folder.glob("*.column-*"))
    first_split = {name for entry in next(iter(splits.values())) for name in entry["files"]}
    of_opus = {
        "opus": list(map(dataclasses.asdict, origin.opus)),
        "opus_request": config.corpus.opus_request,
    }
    manifest = {
        "description": config.corpus.description,
        "source_lang": ",".join(sources_of(directions)),
        "target_lang": ",".join(targets_of(directions)),
        "splits": {split: _count_pairs(entries, directions) for split, entries in splits.items()},
        "validation_sets": [s for s in splits if s in ("valid", *inputs.validation_sets)],
        **layout,
        "treebank": config.corpus.treebank,
        "characters": _count_characters([folder / name for name in first_split]),
        "kept_settings": earlier.kept_settings if earlier else {},
        "reports": REPORTS,
        "checksums": {name: file_hash(folder / name) for name in files},
        "inputs": origin.own_files,
        "credits": credits,
        "columns": config.corpus.extra_columns,
        **(of_opus if origin.opus else {}),
        **({"unpacked": origin.unpacked} if origin.unpacked else {}),
        "cleaning": deciding_settings(as_flat(config)),
        "fingerprint": origin.fingerprint,
    }
    write_record(folder / MANIFEST, manifest)


def _count_pairs(entries: Entries, directions: list[Direction]) -> int:
    sizes = {entry["languages"]: entry["pairs"] for entry in entries}
    return sum(sizes.get(each) or sizes.get(each.reversed, 0) for each in directions)


def _count_characters(paths: list[Path]) -> int:
    """Count the distinct characters in the first lines. A vocabulary must have room for them."""
    lines = [line for path in paths for line in itertools.islice(read_lines(path), _ALPHABET_LINES)]
    return len(set("".join(lines)))
