"""Store sentences as one flat array of ids with an index, and join the pairs of several corpora."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nmt.storage.records import DamagedFileError
from nmt.tokenizers.base import Tokenizer
from nmt.tokenizers.language_tokens import LeadingIds

Ints = NDArray[np.integer[Any]]

_OFFSET = np.dtype("<i8")
_NUMBER, _LENGTH = np.dtype("<u4"), np.dtype("<i4")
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


@dataclass(frozen=True)
class Selection:
    """A selection is one side of a multilingual corpus. Its pairs share the stored sentences."""

    sentences: Sentences
    numbers: Ints  # For each pair, this holds the number of its sentence.
    # The lengths are stored too, so that planning an epoch need not visit every sentence's offsets.
    lengths_file: Path

    @classmethod
    def open(cls, prefix: Path, sentences: Sentences, pairs: int) -> Self:
        numbers_file, lengths_file = _selection_files(prefix)
        _check_size(numbers_file, pairs * _NUMBER.itemsize)
        _check_size(lengths_file, pairs * _LENGTH.itemsize)
        return cls(sentences, np.memmap(numbers_file, _NUMBER, "r"), lengths_file)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> list[int]:
        return self.sentences[int(self.numbers[index])]

    def lengths(self) -> Ints:
        return np.fromfile(self.lengths_file, _LENGTH)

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
            lengths.write(all_lengths[block].astype(_LENGTH).tobytes())


def _selection_files(prefix: Path) -> tuple[Path, Path]:
    return Path(f"{prefix}.numbers"), Path(f"{prefix}.lengths")


def _files(prefix: Path) -> tuple[Path, Path]:
    return Path(f"{prefix}.bin"), Path(f"{prefix}.idx")


def _check_size(path: Path, expected: int) -> None:
    found = path.stat().st_size if path.exists() else 0
    if found != expected:
        raise DamagedFileError(path, f"{found:,} bytes in place of {expected:,}", REBUILD)


class Side:
    """A side holds either the sources of all pairs or their targets.

    The pairs are numbered corpus by corpus, and within a corpus direction by direction. Direction i
    has the numbers from `bounds[i]` up to `bounds[i + 1]`, and `leading[i]` starts its sentences.
    """

    def __init__(
        self, parts: Sequence[Part], bounds: Ints, leading: Sequence[tuple[int, ...]]
    ) -> None:
        self.parts, self.bounds, self.leading = parts, bounds, leading
        self.starts = np.cumsum([0, *map(len, parts)])
        lengths = [part.lengths() for part in parts]
        self.lengths: Ints = np.concatenate(lengths) if lengths[1:] else lengths[0]
        for (start, end), ids in zip(itertools.pairwise(bounds), leading, strict=True):
            self.lengths[start:end] += len(ids)
        all_leading = np.fromiter(itertools.chain(*leading), np.int64)
        self._leading = Sentences(all_leading, np.cumsum([0, *map(len, leading)]))

    def gather(self, indices: Ints) -> tuple[Ints, Ints]:
        """Return concatenated ids and lengths, grouped by corpus in the same way on both sides."""
        owners = np.searchsorted(self.starts, indices, side="right") - 1
        groups = [indices[owners == number] for number in range(len(self.parts))]
        own = zip(self.parts, groups, self.starts, strict=False)
        gathered = [part.gather(group - start) for part, group, start in own]
        ids, lengths = map(np.concatenate, zip(*gathered, strict=True))
        if not len(self._leading.ids):
            return ids, lengths
        directions = np.searchsorted(self.bounds, np.concatenate(groups), side="right") - 1
        leading, counts = self._leading.gather(directions)
        places = np.repeat(lengths.cumsum() - lengths, counts)
        return np.insert(ids, places, leading), lengths + counts

    def resegmented(
        self, tokenizer: Tokenizer, strength: float, seed: int, max_length: int
    ) -> "Side":
        """Return the same text, split into subwords at random. The result is held in memory."""
        parts, room = [], max_length - max(map(len, self.leading))
        for number, part in enumerate(self.parts):
            plain = [part[index] for index in range(len(part))]
            sampled = tokenizer.resegment(plain, strength, seed + number)
            fitting = [
                new if len(new) < room else old for old, new in zip(plain, sampled, strict=True)
            ]
            parts.append(Sentences.from_lists(fitting, tokenizer.eos_id))
        return Side(parts, self.bounds, self.leading)


class Pairs:
    def __init__(self, source: Side, target: Side) -> None:
        self.source, self.target = source, target

    @classmethod
    def joining(
        cls,
        corpora: Sequence[tuple[Part, Part]],
        sizes: Sequence[int] = (),
        leading: Sequence[LeadingIds] = (),
    ) -> "Pairs":
        """Join corpora. `sizes` and `leading` give each direction's pair count and leading ids.

        By default, each corpus is one direction and has no language tokens.
        """
        sources, targets = zip(*corpora, strict=True)
        bounds = np.cumsum([0, *(sizes or map(len, sources))])
        of_sources, of_targets = zip(*leading or [LeadingIds()] * (len(bounds) - 1), strict=True)
        return cls(Side(sources, bounds, of_sources), Side(targets, bounds, of_targets))

    def __len__(self) -> int:
        return len(self.source.lengths)

    def with_reverses(self) -> "Pairs":
        """Return the pairs in both directions: pair `len(self) + n` is pair n, reversed."""

        def joined(first: Side, second: Side) -> Side:
            bounds = np.concatenate([first.bounds, second.bounds[1:] + len(self)])
            return Side([*first.parts, *second.parts], bounds, [*first.leading, *second.leading])

        return Pairs(joined(self.source, self.target), joined(self.target, self.source))

    def no_longer_than(self, max_length: int, left_out: Ints | None = None) -> list[Ints]:
        """Return each direction's pair numbers, except those that are too long or `left_out`."""
        fits = (self.source.lengths <= max_length) & (self.target.lengths <= max_length)
        if left_out is not None:
            fits[left_out] = False
        spans = itertools.pairwise(self.source.bounds.tolist())
        return [np.arange(start, end, dtype=np.uint32)[fits[start:end]] for start, end in spans]
