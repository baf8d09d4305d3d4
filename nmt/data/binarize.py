"""The `binarize` stage writes a corpus's training and validation text as token files."""

import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nmt.corpus.prepared import Corpus, column_suffix
from nmt.data.array_files import SentenceFiles
from nmt.data.bpe import MAX_UNKNOWN_RATE, store_vocabulary, vocabulary_folder
from nmt.data.columns import CELL_TYPE, write_column
from nmt.data.token_files import (
    REBUILD,
    Part,
    Selection,
    Sentences,
    id_type,
    write_selection,
    write_sentences,
)
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.runtime.processes import usable_cores
from nmt.storage.files import file_hash, new_folder, remove_leftovers, taking_turns
from nmt.storage.records import DamagedFileError, read_record, write_record
from nmt.text.lines import read_file_blocks, read_lines
from nmt.tokenizers.base import Tokenizer, Vocabulary

DESCRIPTION = "tokens.json"
SIDES = ("source", "target")
BYTES_FOR_PROCESSES = 16 << 20  # A smaller file is done in about the time that starting them takes.


@dataclass(frozen=True)
class TokenFolder:
    """A folder of token files is named by its text's hash and never changes, so runs can use it."""

    folder: Path
    splits: dict[str, Any]
    checksums: dict[str, str] = field(default_factory=dict)  # Keys are file names.

    @classmethod
    def open(cls, folder: Path, vocabulary: Vocabulary) -> Self:
        description = read_record(folder / DESCRIPTION)
        if description["vocabulary"] != vocabulary.hash:
            raise NmtError(
                f"{folder} was made with the vocabulary {description['vocabulary']}, not "
                f"{vocabulary.hash}. Delete that folder and run `nmt binarize`."
            )
        return cls(folder, description["splits"], description["checksums"])

    def verified(self, vocabulary: Vocabulary) -> Self:
        """Check the files. That reads every byte, so only one process does it, as a run starts."""
        if not self.checksums:
            self._check_well_formed(vocabulary)
        with ThreadPoolExecutor() as threads:  # A large corpus would keep one core for too long.
            list(threads.map(self._verify, self.checksums))
        return self

    def _verify(self, name: str) -> None:
        path = self.folder / name
        if not path.exists() or file_hash(path) != self.checksums[name]:
            raise DamagedFileError(path, "it does not match its checksum", REBUILD)

    def _check_well_formed(self, vocabulary: Vocabulary) -> None:
        for split in self.splits:
            for side, sentences, own in zip(SIDES, self.sentences(split), vocabulary, strict=True):
                assert isinstance(sentences, Sentences)
                if not sentences.is_well_formed(own.size, own.eos_id):
                    path = self.folder / f"{split}.{side}.bin"
                    raise DamagedFileError(path, f"it does not fit {split}.{side}.idx", REBUILD)

    @property
    def validation_sets(self) -> list[str]:
        return [split for split in self.splits if split != "train"]

    def sizes(self, split: str) -> list[int]:
        """Return the number of pairs in each direction. In a validation set, some may be 0."""
        entry = self.splits[split]
        return [each["pairs"] for each in entry.get("directions", [entry])]

    def sentences(self, split: str) -> tuple[Part, Part]:
        """Return the split's sources and its targets, each ordered by direction."""
        entry, pairs = self.splits[split], self.splits[split]["pairs"]

        def of_side(side: str) -> Part:
            if "directions" not in entry:
                return Sentences.open(self.folder / f"{split}.{side}", entry[side]["dtype"], pairs)
            stored = _open_stored(self.folder, entry["stored"][side])
            return Selection.open(self.folder / f"{split}.{side}", stored, pairs)

        return of_side("source"), of_side("target")

    def columns(self, split: str) -> dict[str, SentenceFiles]:
        """Open the split's extra columns, by name."""
        entry, found = self.splits[split], {}
        for number, name in enumerate(entry.get("columns", ())):
            prefix = self.folder / f"{split}.{column_suffix(number)}"
            found[name] = SentenceFiles.of(Sentences.open(prefix, CELL_TYPE, entry["pairs"]))
        return found

    def validation_text(self, split: str, direction: int) -> tuple[list[str], list[str]]:
        names = [f"{split}.{side}.txt" for side in SIDES]
        if directions := self.splits[split].get("directions"):
            names = directions[direction]["text"]
        source, target = (list(read_lines(self.folder / name)) for name in names)
        return source, target


def _open_stored(folder: Path, entry: dict[str, Any]) -> Sentences:
    return Sentences.open(folder / entry["prefix"], entry["dtype"], entry["sentences"])


def _splits_of(corpus: Corpus) -> list[str]:
    return ["train", *corpus.validation_sets]


def token_folder(corpus: Corpus, vocabulary: Vocabulary) -> Path:
    return (
        vocabulary_folder(corpus, vocabulary) / f"tokens-{corpus.fingerprint(*_splits_of(corpus))}"
    )


def ensure_tokens(corpus: Corpus, vocabulary: Vocabulary, reporter: Reporter) -> TokenFolder:
    corpus.require("train")
    with taking_turns(corpus.folder, reporter):
        folder = token_folder(corpus, vocabulary)
        if folder.exists():
            tokens = TokenFolder.open(folder, vocabulary).verified(vocabulary)
            reporter.note(f"{folder} is up to date.")
            return tokens
        store_vocabulary(corpus, vocabulary)
        remove_leftovers(folder.parent)
        with new_folder(folder) as staging:
            splits = {
                split: _write_split(corpus, split, vocabulary, staging, reporter)
                for split in _splits_of(corpus)
            }
            checksums = {path.name: file_hash(path) for path in sorted(staging.iterdir())}
            description = {"vocabulary": vocabulary.hash, "splits": splits, "checksums": checksums}
            write_record(staging / DESCRIPTION, description)
    reporter.note(f"Wrote {folder}.")
    return TokenFolder(folder, splits, checksums)


class _Encoded(NamedTuple):
    """This describes token files that hold several text files, end to end."""

    stored: dict[str, Any]  # These are the files' prefix, dtype and number of sentences.
    tokens: int
    starts: dict[Path, int]  # This gives the number of each text file's first sentence.


def _write_split(
    corpus: Corpus, split: str, vocabulary: Vocabulary, folder: Path, reporter: Reporter
) -> dict[str, Any]:
    """Encode each of the split's text files once, and return its entry in the description."""
    bitexts = [corpus.bitext(split, each) for each in corpus.directions_of(split)]
    # Several directions share their sentences, unless a model cuts its two sides differently.
    is_joint = corpus.is_multilingual and vocabulary.source.hash == vocabulary.target.hash
    groups = {split: SIDES} if is_joint else {f"{split}.{side}": (side,) for side in SIDES}
    encoded: dict[str, _Encoded] = {}
    for (prefix, sides), tokenizer in zip(groups.items(), vocabulary, strict=False):
        files = {getattr(b, side): None if b.index else b.pairs for side in sides for b in bitexts}
        encoded |= dict.fromkeys(sides, _encode_files(folder / prefix, files, tokenizer, reporter))
    pair_up = _pair_by_numbers if corpus.is_multilingual else _pair_by_position
    return pair_up(corpus, split, encoded, folder)


def _pair_by_position(
    corpus: Corpus, split: str, encoded: dict[str, _Encoded], folder: Path
) -> dict[str, Any]:
    """Check that the two sides have as many sentences, since sentence n pairs with sentence n."""
    paths, counts = corpus.files(split), [encoded[side].stored["sentences"] for side in SIDES]
    if counts[0] != counts[1] or not counts[0]:
        raise NmtError(
            f"{paths[0]} has {counts[0]:,} lines and {paths[1]} has {counts[1]:,}: they were "
            "edited after `nmt prepare`. Mend them, or delete them and prepare the corpus again."
        )
    entry: dict[str, Any] = {"pairs": counts[0]}
    for side, path in zip(SIDES, paths, strict=True):
        entry[side] = {"dtype": encoded[side].stored["dtype"], "tokens": encoded[side].tokens}
        if split != "train":
            # BLEU needs the raw text, and a later `nmt prepare` may replace the corpus's copy.
            shutil.copyfile(path, folder / f"{split}.{side}.txt")
    for name in corpus.columns:
        path = corpus.column_file(split, name)
        write_column(folder / path.name, path)
        entry["columns"] = corpus.columns
    return entry


def _pair_by_numbers(
    corpus: Corpus, split: str, encoded: dict[str, _Encoded], folder: Path
) -> dict[str, Any]:
    """Write for each side the numbers of its pairs' sentences."""
    bitexts = {each: corpus.bitext(split, each) for each in corpus.directions_of(split)}
    stored = {side: encoded[side].stored for side in SIDES}
    for column, side in enumerate(SIDES):
        numbers = (
            bitext.line_numbers()[:, column] + encoded[side].starts[getattr(bitext, side)]
            for bitext in bitexts.values()
        )
        write_selection(folder / f"{split}.{side}", _open_stored(folder, stored[side]), numbers)
    directions: list[dict[str, Any]] = []
    for direction in corpus.directions:
        own = bitexts.get(direction)
        directions.append({"languages": direction, "pairs": own.pairs if own else 0})
        if own and split != "train":
            directions[-1]["text"] = [f"{path.name}.txt" for path in own.paths]
            for path in own.paths:
                shutil.copyfile(path, folder / f"{path.name}.txt")
    return {"pairs": corpus.splits[split], "stored": stored, "directions": directions}


def _encode_files(
    prefix: Path, files: Mapping[Path, int | None], tokenizer: Tokenizer, reporter: Reporter
) -> _Encoded:
    """Encode `files`, each of which comes with its number of lines if that is known."""
    starts: dict[Path, int] = {}

    def blocks() -> Iterator[Sentences]:
        count = 0
        for path, total in files.items():
            starts[path] = count
            for block in _encode(path, total, tokenizer, reporter):
                count += len(block)
                yield block

    dtype = id_type(tokenizer.size)
    count, tokens = write_sentences(prefix, blocks(), dtype)
    return _Encoded({"prefix": prefix.name, "dtype": dtype, "sentences": count}, tokens, starts)


def _encode(
    path: Path, total: int | None, tokenizer: Tokenizer, reporter: Reporter
) -> Iterator[Sentences]:
    lines = tokens = unknown = 0
    processes = usable_cores() if path.stat().st_size >= BYTES_FOR_PROCESSES else 1
    with reporter.task(f"Binarizing {path.name}", "lines", total) as advance:
        for ids, ends in tokenizer.encode_blocks(read_file_blocks(path), processes):
            lines, tokens = lines + len(ends), tokens + len(ids)
            unknown += int(np.count_nonzero(ids == tokenizer.unk_id))
            advance(len(ends))
            yield Sentences(ids, np.concatenate([[0], ends]))
    rate = unknown / max(1, tokens - lines)
    reporter.note(f"{path.name}: {lines:,} lines, {tokens:,} tokens, {rate:.2%} unknown.")
    if rate > MAX_UNKNOWN_RATE:
        remedy = "Check that the text is in the vocabulary's language, and not split already."
        if not tokenizer.takes_raw_text:
            remedy = "Cut all splits in the same way, and check `subwords.vocab_size`."
        raise NmtError(
            f"{rate:.0%} of the tokens of {path} are unknown to the vocabulary. {remedy}"
        )
