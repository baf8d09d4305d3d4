"""Sentences as one flat array of ids with an index, and the pairs of several corpora as one."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nmt.storage.records import DamagedFileError
from nmt.tokenizers.base import Tokenizer

Ints = NDArray[np.integer[Any]]

_OFFSET = np.dtype("<i8")
_HASHED_AT_ONCE = 1 << 16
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
        """Without the end-of-sentence id."""
        return self.ids[self.offsets[index] : self.offsets[index + 1] - 1].tolist()

    def lengths(self) -> Ints:
        lengths = np.empty(len(self), np.int32)
        return np.subtract(self.offsets[1:], self.offsets[:-1], out=lengths, casting="unsafe")

    def is_well_formed(self, vocab_size: int, eos_id: int) -> bool:
        """Whether each sentence has its end, and each id its piece."""
        if self.offsets[0] or (np.diff(self.offsets) < 1).any():
            return False
        return bool(
            self.ids.max() < vocab_size and (self.ids[self.offsets[1:] - 1] == eos_id).all()
        )

    def hashes(self) -> NDArray[np.uint64]:
        """64 bits for each sentence, from its ids and their places."""
        found = []
        for start in range(0, len(self), _HASHED_AT_ONCE):
            offsets = np.asarray(self.offsets[start : start + _HASHED_AT_ONCE + 1])
            places = positions_within(np.diff(offsets)).astype(np.uint64)
            mixed = self.ids[offsets[0] : offsets[-1]].astype(np.uint64) + ((places + 1) << 32)
            for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's.
                mixed = (mixed ^ (mixed >> 31)) * np.uint64(factor)
            found.append(np.add.reduceat(mixed ^ (mixed >> 31), offsets[:-1] - offsets[0]))
        return np.concatenate(found)

    def gather(self, indices: Ints) -> tuple[Ints, Ints]:
        """The ids of some sentences, end to end, and their lengths."""
        starts = self.offsets[indices]
        lengths = np.asarray(self.offsets[indices + 1] - starts)
        ids = self.ids[np.repeat(starts, lengths) + positions_within(lengths)]
        return np.asarray(ids, np.int64), lengths


def positions_within(lengths: Ints) -> Ints:
    """For lengths [2, 3]: [0, 1, 0, 1, 2]."""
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


def _files(prefix: Path) -> tuple[Path, Path]:
    return Path(f"{prefix}.bin"), Path(f"{prefix}.idx")


def _check_size(path: Path, expected: int) -> None:
    found = path.stat().st_size if path.exists() else 0
    if found != expected:
        raise DamagedFileError(path, f"{found:,} bytes in place of {expected:,}", REBUILD)


class Side:
    """One language of the pairs."""

    def __init__(self, parts: Sequence[Sentences]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *map(len, parts)])
        self.lengths: Ints = np.concatenate([part.lengths() for part in parts])

    def gather(self, indices: Ints) -> tuple[Ints, Ints]:
        """Ids end to end and lengths, grouped by corpus: in the same order on both sides."""
        owners = np.searchsorted(self.starts, indices, side="right") - 1
        ids, lengths = zip(
            *(
                part.gather(indices[owners == number] - self.starts[number])
                for number, part in enumerate(self.parts)
            ),
            strict=True,
        )
        return np.concatenate(ids), np.concatenate(lengths)

    def resegmented(
        self, tokenizer: Tokenizer, strength: float, seed: int, max_length: int
    ) -> "Side":
        """The same text, split into subwords at random. The result is held in memory."""
        parts = []
        for number, part in enumerate(self.parts):
            plain = [part[index] for index in range(len(part))]
            sampled = tokenizer.resegment(plain, strength, seed + number)
            fitting = [
                new if len(new) < max_length else old
                for old, new in zip(plain, sampled, strict=True)
            ]
            parts.append(Sentences.from_lists(fitting, tokenizer.eos_id))
        return Side(parts)


class Pairs:
    def __init__(self, source: Side, target: Side) -> None:
        self.source, self.target = source, target

    @classmethod
    def joining(cls, corpora: Sequence[tuple[Sentences, Sentences]]) -> "Pairs":
        sources, targets = zip(*corpora, strict=True)
        return cls(Side(sources), Side(targets))

    def __len__(self) -> int:
        return len(self.source.lengths)

    def no_longer_than(self, max_length: int) -> list[Ints]:
        """For each corpus, the numbers of the pairs that fit."""
        fits = (self.source.lengths <= max_length) & (self.target.lengths <= max_length)
        numbers = np.arange(len(self), dtype=np.uint32)[fits]
        return np.split(numbers, np.searchsorted(numbers, self.source.starts[1:-1]))
