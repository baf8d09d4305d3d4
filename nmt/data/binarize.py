"""The `binarize` stage writes a corpus's training and validation text as token files."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from nmt.corpus.prepared import Corpus
from nmt.data.bpe import store_vocabulary, vocabulary_folder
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
from nmt.storage.files import file_hash, new_folder, remove_leftovers, taking_turns
from nmt.storage.records import DamagedFileError, read_record, write_record
from nmt.text.lines import read_file_blocks, read_lines
from nmt.tokenizers.base import Tokenizer, Vocabulary

DESCRIPTION = "tokens.json"
SIDES = ("source", "target")
MAX_UNKNOWN_RATE = 0.2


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
        for name, checksum in self.checksums.items():
            path = self.folder / name
            if not path.exists() or file_hash(path) != checksum:
                raise DamagedFileError(path, "it does not match its checksum", REBUILD)
        return self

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

    def validation_text(
        self, split: str = "valid", direction: int = 0
    ) -> tuple[list[str], list[str]]:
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
            write = _write_all_languages if corpus.is_multilingual else _write_both_sides
            splits = {
                split: write(corpus, split, vocabulary, staging, reporter)
                for split in _splits_of(corpus)
            }
            checksums = {path.name: file_hash(path) for path in sorted(staging.iterdir())}
            description = {"vocabulary": vocabulary.hash, "splits": splits, "checksums": checksums}
            write_record(staging / DESCRIPTION, description)
    reporter.note(f"Wrote {folder}.")
    return TokenFolder(folder, splits, checksums)


def _write_both_sides(
    corpus: Corpus, split: str, vocabulary: Vocabulary, folder: Path, reporter: Reporter
) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    counts = []
    for side, path, tokenizer in zip(SIDES, corpus.files(split), vocabulary, strict=True):
        dtype = id_type(tokenizer.size)
        blocks = _encode(path, tokenizer, reporter, corpus.splits[split])
        count, tokens = write_sentences(folder / f"{split}.{side}", blocks, dtype)
        if split != "train":
            # BLEU needs the raw text, and a later `nmt prepare` may replace the corpus's copy.
            shutil.copyfile(path, folder / f"{split}.{side}.txt")
        entry[side] = {"dtype": dtype, "tokens": tokens}
        counts.append(count)
    if counts[0] != counts[1] or not counts[0]:
        source, target = corpus.files(split)
        raise NmtError(
            f"{source} has {counts[0]:,} lines and {target} has {counts[1]:,}: they were edited "
            "after `nmt prepare`. Mend them, or delete them and prepare the corpus again."
        )
    return {"pairs": counts[0], **entry}


def _write_all_languages(
    corpus: Corpus, split: str, vocabulary: Vocabulary, folder: Path, reporter: Reporter
) -> dict[str, Any]:
    """Encode each text file once, and write for each side the numbers of its pairs' sentences."""
    bitexts = {each: corpus.bitext(split, each) for each in corpus.directions_of(split)}
    files = {side: [getattr(each, side) for each in bitexts.values()] for side in SIDES}
    stored: dict[str, Any] = {}
    starts: dict[str, dict[Path, int]] = {}  # For each side, this gives each file's first sentence.
    # An imported model may cut the text of its two sides in different ways.
    is_joint = vocabulary.source.hash == vocabulary.target.hash
    groups = [list(SIDES)] if is_joint else [[side] for side in SIDES]
    for sides, tokenizer in zip(groups, vocabulary, strict=False):
        prefix = split if is_joint else f"{split}.{sides[0]}"
        paths = list(dict.fromkeys(path for side in sides for path in files[side]))
        own_starts, count = _write_end_to_end(folder / prefix, paths, tokenizer, reporter)
        description = {"prefix": prefix, "dtype": id_type(tokenizer.size), "sentences": count}
        stored |= dict.fromkeys(sides, description)
        starts |= dict.fromkeys(sides, own_starts)

    for column, side in enumerate(SIDES):
        numbers = (
            bitext.line_numbers()[:, column] + starts[side][path]
            for bitext, path in zip(bitexts.values(), files[side], strict=True)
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


def _write_end_to_end(
    prefix: Path, paths: Sequence[Path], tokenizer: Tokenizer, reporter: Reporter
) -> tuple[dict[Path, int], int]:
    """Return the number of each file's first sentence, and how many there are in all."""
    starts: dict[Path, int] = {}

    def blocks() -> Iterator[Sentences]:
        count = 0
        for path in paths:
            starts[path] = count
            for block in _encode(path, tokenizer, reporter):
                count += len(block)
                yield block

    count, _ = write_sentences(prefix, blocks(), id_type(tokenizer.size))
    return starts, count


def _encode(
    path: Path, tokenizer: Tokenizer, reporter: Reporter, total: int | None = None
) -> Iterator[Sentences]:
    lines = tokens = unknown = 0
    with reporter.task(f"Binarizing {path.name}", "lines", total) as advance:
        for ids, ends in tokenizer.encode_blocks(read_file_blocks(path)):
            lines, tokens = lines + len(ends), tokens + len(ids)
            unknown += int(np.count_nonzero(ids == tokenizer.unk_id))
            advance(len(ends))
            yield Sentences(ids, np.concatenate([[0], ends]))
    rate = unknown / max(1, tokens - lines)
    reporter.note(f"{path.name}: {lines:,} lines, {tokens:,} tokens, {rate:.2%} unknown.")
    if rate > MAX_UNKNOWN_RATE:
        raise NmtError(
            f"{rate:.0%} of the tokens of {path} are unknown to the vocabulary. "
            "Check that the text is in the vocabulary's language, and not split already."
        )
