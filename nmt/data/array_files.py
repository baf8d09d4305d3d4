"""Read scattered parts of token files, without mapping the files into memory.

The kernel maps many pages around each one that is touched, and they all count towards a process's
memory. So a shuffled walk through a mapped corpus would soon make each process as large as that.
"""

import itertools
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import numpy as np
from numpy.typing import DTypeLike

from nmt.data.token_files import LENGTH, REBUILD, Ints, Part, Selection, Sentences, positions_within
from nmt.storage.records import DamagedFileError

_BYTES_OF_A_CALL = 512  # Reading this many more bytes costs less than one more system call.
_SENTENCES_IN_A_BLOCK = 1 << 14


class ArrayFile:
    """An array file holds integers of one type, end to end. It stays open until it is dropped."""

    def __init__(self, stream: IO[bytes], dtype: DTypeLike) -> None:
        self.name, self.dtype = str(stream.name), np.dtype(dtype)
        self._descriptor = os.dup(stream.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    @classmethod
    def open(cls, path: Path | str, dtype: DTypeLike) -> Self:
        with Path(path).open("rb") as stream:
            return cls(stream, dtype)

    def between(self, start: int, end: int) -> Ints:
        size = self.dtype.itemsize
        data = os.pread(self._descriptor, (end - start) * size, start * size)
        return self._as_array(data, end - start)

    def spans(self, starts: Ints, lengths: Ints) -> Ints:
        """Return the `lengths` items that follow each of `starts`, end to end."""
        if not len(starts):
            return np.zeros(0, self.dtype)
        first, end, size = int(starts.min()), int((starts + lengths).max()), self.dtype.itemsize
        if (end - first) * size <= _BYTES_OF_A_CALL * len(starts):
            places = np.repeat(starts - first, lengths) + positions_within(lengths)
            return self.between(first, end)[places]
        calls = itertools.repeat(self._descriptor), (lengths * size).tolist()
        data = b"".join(map(os.pread, *calls, (starts * size).tolist()))
        return self._as_array(data, int(lengths.sum()))

    def at(self, indices: Ints, width: int = 1) -> Ints:
        """Return the `width` items from each of `indices` on, in the shape [width, indices]."""
        items = self.spans(indices, np.full(len(indices), width))
        return items.astype(np.int64).reshape(-1, width).T

    def _as_array(self, data: bytes, count: int) -> Ints:
        if len(data) != count * self.dtype.itemsize:
            raise DamagedFileError(Path(self.name), "it is cut short", REBUILD)
        return np.frombuffer(data, self.dtype)


@dataclass(frozen=True)
class SentenceFiles:
    """This class reads what `Sentences` or a `Selection` holds, straight from the files."""

    ids: ArrayFile
    offsets: ArrayFile
    numbers: ArrayFile | None = None  # Only a selection has this file and the next.
    lengths: ArrayFile | None = None

    @classmethod
    def of(cls, part: Part) -> Self:
        """Open the files that `part` has mapped."""

        def opened(array: Ints) -> ArrayFile:
            assert isinstance(array, np.memmap) and array.filename
            return ArrayFile.open(array.filename, array.dtype)

        if not isinstance(part, Selection):
            return cls(opened(part.ids), opened(part.offsets))
        ids, offsets = opened(part.sentences.ids), opened(part.sentences.offsets)
        return cls(ids, offsets, opened(part.numbers), ArrayFile.open(part.lengths_file, LENGTH))

    def lengths_between(self, start: int, end: int) -> Ints:
        if self.lengths:
            return self.lengths.between(start, end)
        return np.diff(self.offsets.between(start, end + 1))

    def lengths_at(self, indices: Ints) -> Ints:
        if self.lengths:
            return self.lengths.at(indices)[0]
        starts, ends = self.offsets.at(indices, 2)
        return ends - starts

    def take(self, indices: Ints) -> Sentences:
        indices = indices.astype(np.int64)
        starts, ends = self.offsets.at(self.numbers.at(indices)[0] if self.numbers else indices, 2)
        return Sentences.of(self.ids.spans(starts, ends - starts), ends - starts)

    def blocks(self, count: int) -> Iterator[tuple[Ints, Sentences]]:
        """Yield the first `count` sentences, some at a time, with their numbers."""
        for start in range(0, count, _SENTENCES_IN_A_BLOCK):
            numbers = np.arange(start, min(start + _SENTENCES_IN_A_BLOCK, count))
            yield numbers, self.take(numbers)
