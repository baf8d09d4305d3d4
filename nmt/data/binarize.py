"""The `binarize` stage: a corpus's training and validation text as token files."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from nmt.corpus.prepared import Corpus
from nmt.data.bpe import store_vocabulary, vocabulary_folder
from nmt.data.token_files import REBUILD, Sentences, id_type, write_sentences
from nmt.errors import NmtError
from nmt.progress import Advance, Reporter
from nmt.storage.files import file_hash, new_folder, remove_leftovers, taking_turns
from nmt.storage.records import DamagedFileError, read_record, write_record
from nmt.text.lines import read_file_blocks, read_lines
from nmt.tokenizers.base import Tokenizer, Vocabulary

DESCRIPTION = "tokens.json"
SPLITS = ("train", "valid")
SIDES = ("source", "target")
MAX_UNKNOWN_RATE = 0.2


@dataclass(frozen=True)
class TokenFolder:
    """Named after its text and never changed, so a run can rely on it for as long as it lasts."""

    folder: Path
    splits: dict[str, Any]
    checksums: dict[str, str] | None = None  # By file name. Formats 1 and 2 have none.

    @classmethod
    def open(cls, folder: Path, vocabulary: Vocabulary) -> Self:
        description = read_record(folder / DESCRIPTION)
        if description["vocabulary"] != vocabulary.hash:
            raise NmtError(
                f"{folder} was made with the vocabulary {description['vocabulary']}, not "
                f"{vocabulary.hash}. Delete that folder and run `nmt binarize`."
            )
        return cls(folder, description["splits"], description.get("checksums"))

    def verified(self, vocabulary: Vocabulary) -> Self:
        """This reads every byte, so one process does it for all, once at the start of a run."""
        if self.checksums is None:  # An earlier release wrote none.
            self._check_well_formed(vocabulary)
        for name, checksum in (self.checksums or {}).items():
            path = self.folder / name
            if not path.exists() or file_hash(path) != checksum:
                raise DamagedFileError(path, "it does not match its checksum", REBUILD)
        return self

    def _check_well_formed(self, vocabulary: Vocabulary) -> None:
        for split in self.splits:
            for side, sentences, own in zip(SIDES, self.sentences(split), vocabulary, strict=True):
                if not sentences.is_well_formed(own.size, own.eos_id):
                    path = self.folder / f"{split}.{side}.bin"
                    raise DamagedFileError(path, f"it does not fit {split}.{side}.idx", REBUILD)

    def sentences(self, split: str) -> tuple[Sentences, Sentences]:
        entry = self.splits[split]
        source, target = (
            Sentences.open(self.folder / f"{split}.{side}", entry[side]["dtype"], entry["pairs"])
            for side in SIDES
        )
        return source, target

    def validation_text(self) -> tuple[list[str], list[str]]:
        source, target = (list(read_lines(self.folder / f"valid.{side}.txt")) for side in SIDES)
        return source, target


def token_folder(corpus: Corpus, vocabulary: Vocabulary) -> Path:
    return vocabulary_folder(corpus, vocabulary) / f"tokens-{corpus.fingerprint(*SPLITS)}"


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
                for split in SPLITS
                if split in corpus.splits
            }
            checksums = {path.name: file_hash(path) for path in sorted(staging.iterdir())}
            description = {"vocabulary": vocabulary.hash, "splits": splits, "checksums": checksums}
            write_record(staging / DESCRIPTION, description)
    reporter.note(f"Wrote {folder}.")
    return TokenFolder(folder, splits, checksums)


def _write_split(
    corpus: Corpus, split: str, vocabulary: Vocabulary, folder: Path, reporter: Reporter
) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    counts = []
    for side, path, tokenizer in zip(SIDES, corpus.files(split), vocabulary, strict=True):
        unknown: list[int] = []
        dtype = id_type(tokenizer.size)
        with reporter.task(f"Binarizing {path.name}", "lines", corpus.splits[split]) as advance:
            blocks = _encode(path, tokenizer, unknown, advance)
            count, tokens = write_sentences(folder / f"{split}.{side}", blocks, dtype)
        rate = sum(unknown) / max(1, tokens - count)
        reporter.note(f"{path.name}: {count:,} lines, {tokens:,} tokens, {rate:.2%} unknown.")
        if rate > MAX_UNKNOWN_RATE:
            raise NmtError(
                f"{rate:.0%} of the tokens of {path} are unknown to the vocabulary. "
                "Check that the text is in the vocabulary's language, and not split already."
            )
        if split == "valid":
            # BLEU needs the raw text, and a later `nmt prepare` may replace the corpus's copy.
            shutil.copyfile(path, folder / f"valid.{side}.txt")
        entry[side] = {"dtype": dtype, "tokens": tokens}
        counts.append(count)
    if counts[0] != counts[1] or not counts[0]:
        source, target = corpus.files(split)
        raise NmtError(
            f"{source} has {counts[0]:,} lines and {target} has {counts[1]:,}: they were edited "
            "after `nmt prepare`. Mend them, or delete them and prepare the corpus again."
        )
    return {"pairs": counts[0], **entry}


def _encode(
    path: Path, tokenizer: Tokenizer, unknown: list[int], advance: Advance
) -> Iterator[Sentences]:
    """Also appends each block's count of unknown tokens to `unknown`."""
    for ids, ends in tokenizer.encode_blocks(read_file_blocks(path)):
        block = Sentences(ids, np.concatenate([[0], ends]))
        unknown.append(int(np.count_nonzero(block.ids == tokenizer.unk_id)))
        advance(len(block))
        yield block
