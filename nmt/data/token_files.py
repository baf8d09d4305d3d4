"""Store sentences as one flat array of ids with an index."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nmt.storage.records import DamagedFileError

Ints = NDArray[np.integer[Any]]

_OFFSET = np.dtype("<i8")
_NUMBER, LENGTH = np.dtype("<u4"), np.dtype("<i4")
REBUILD = "Delete its folder, and nmt will write it again."


def id_type(vocab_size: int) -> str:
    return "<u2" if vocab_size <= 1 << 16 else "<u4"


@dataclass(frozen=True)
class Sentences:
    """Sentence i is `ids[offsets[i]:offsets[i + 1]]`, and ends with the end-of-sentence id."""

    ids: Ints
    offsets: Ints

    @classmethod
    def from_lists(cls, sentences: Sequence[Sequence[int]], eos_id: int) -> Self:
        ends = np.fromiter(map(len, sentences), np.int64, len(sentences)).cumsum()
        ids = np.fromiter(itertools.chain.from_iterable(sentences), np.int32)
        offsets = np.concatenate([[0], ends]) + np.arange(len(sentences) + 1)
        return cls(np.insert(ids, ends, eos_id), offsets)

    @classmethod
    def of(cls, ids: Ints, lengths: Ints) -> Self:
        return cls(ids, np.append(0, lengths.cumsum()))

    @classmethod
    def joining(cls, parts: Sequence["Sentences"]) -> Self:
        ids = np.concatenate([part.ids for part in parts], dtype=np.int32, casting="unsafe")
        return cls.of(ids, np.concatenate([part.lengths() for part in parts]))

    @classmethod
    def open(cls, prefix: Path, dtype: str, count: int) -> Self:
        """Map `prefix.bin` and `prefix.idx` into memory, where all processes share them."""
        ids_file, index_file = _files(prefix)
        _check_size(index_file, (count + 1) * _OFFSET.itemsize)
        offsets = np.memmap(index_file, _OFFSET, "r")
        if offsets[-1] < count:
            raise DamagedFileError(index_file, "its last offset is too small", REBUILD)
        _check_size(ids_file, int(offsets[-1]) * np.dtype(dtype).itemsize)
        return cls(np.memmap(ids_file, dtype, "r"), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> list[int]:
        """Return the ids of one sentence, without the end-of-sentence id."""
        return self.ids[self.offsets[index] : self.offsets[index + 1] - 1].tolist()

    def lengths(self) -> Ints:
        lengths = np.empty(len(self), np.int32)
        return np.subtract(self.offsets[1:], self.offsets[:-1], out=lengths, casting="unsafe")

    def is_well_formed(self, vocab_size: int, eos_id: int) -> bool:
        """Return whether each sentence ends in `eos_id` and every id is in the vocabulary."""
        if self.offsets[0] or (np.diff(self.offsets) < 1).any():
            return False
        return bool(
            self.ids.max() < vocab_size and (self.ids[self.offsets[1:] - 1] == eos_id).all()
        )

    def gather(self, indices: Ints) -> tuple[Ints, Ints]:
        """Return the concatenated ids of the sentences at `indices`, and their lengths."""
        starts = self.offsets[indices]
        lengths = np.asarray(self.offsets[indices + 1] - starts)
        ids = self.ids[np.repeat(starts, lengths) + positions_within(lengths)]
        return np.asarray(ids, np.int64), lengths

    def lengths_at(self, indices: Ints) -> Ints:
        return self.offsets[indices + 1] - self.offsets[indices]

    def take(self, indices: Ints) -> Self:
        ids, lengths = self.gather(indices)
        return self.of(ids.astype(np.int32), lengths)

    def replaced(self, indices: Ints, others: "Sentences") -> Self:
        """Return these sentences, with the `others` in the place of those at `indices`."""
        if not len(indices):
            return self
        chosen = np.arange(len(self))
        chosen[indices] = len(self) + np.arange(len(others))
        return self.joining([self, others]).take(chosen)


@dataclass(frozen=True)
class Selection:
    """A selection is one side of a multilingual corpus. Its pairs share the stored sentences."""

    sentences: Sentences
    numbers: Ints  # For each pair, this holds the number of its sentence.
    # The lengths are stored too, so that counting tokens need not visit every sentence's offsets.
    lengths_file: Path

    @classmethod
    def open(cls, prefix: Path, sentences: Sentences, pairs: int) -> Self:
        numbers_file, lengths_file = _selection_files(prefix)
        _check_size(numbers_file, pairs * _NUMBER.itemsize)
        _check_size(lengths_file, pairs * LENGTH.itemsize)
        return cls(sentences, np.memmap(numbers_file, _NUMBER, "r"), lengths_file)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> list[int]:
        return self.sentences[int(self.numbers[index])]

    def lengths(self) -> Ints:
        return np.fromfile(self.lengths_file, LENGTH)

    def gather(self, indices: Ints) -> tuple[Ints, Ints]:
        return self.sentences.gather(self.numbers[indices].astype(np.int64))


Part = Sentences | Selection  # A part is one side of one corpus.


def positions_within(lengths: Ints) -> Ints:
    """Return each token's position in its sentence: lengths [2, 3] give [0, 1, 0, 1, 2]."""
    starts = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) - np.repeat(starts, lengths)


def write_sentences(prefix: Path, blocks: Iterable[Sentences], dtype: str) -> tuple[int, int]:
    """Stream `blocks` into token files. Return the number of sentences and of tokens."""
    ids_file, index_file = _files(prefix)
    count = tokens = 0
    with ids_file.open("wb") as ids, index_file.open("wb") as index:
        index.write(bytes(_OFFSET.itemsize))
        for block in blocks:
            ids.write(block.ids.astype(dtype).tobytes())
            index.write((block.offsets[1:] + tokens).astype(_OFFSET).tobytes())
            count += len(block)
            tokens += len(block.ids)
    return count, tokens


def write_selection(prefix: Path, sentences: Sentences, blocks: Iterable[Ints]) -> None:
    """Write the sentence numbers in `blocks`, and the lengths of those `sentences`."""
    numbers_file, lengths_file = _selection_files(prefix)
    all_lengths = sentences.lengths()
    with numbers_file.open("wb") as numbers, lengths_file.open("wb") as lengths:
        for block in blocks:
            numbers.write(block.astype(_NUMBER).tobytes())
            lengths.write(all_lengths[block].astype(LENGTH).tobytes())


def _selection_files(prefix: Path) -> tuple[Path, Path]:
    return Path(f"{prefix}.numbers"), Path(f"{prefix}.lengths")


def _files(prefix: Path) -> tuple[Path, Path]:
    return Path(f"{prefix}.bin"), Path(f"{prefix}.idx")


def _check_size(path: Path, expected: int) -> None:
    found = path.stat().st_size if path.exists() else 0
    if found != expected:
        raise DamagedFileError(path, f"{found:,} bytes in place of {expected:,}", REBUILD)
