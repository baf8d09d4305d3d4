"""A bitext gives access to the stored pairs of one split in one direction."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nmt.formats.reader import BLOCK_PAIRS
from nmt.text.directions import Direction

LINE_NUMBER = np.dtype("<u4")


@dataclass(frozen=True)
class Bitext:
    """A bitext pairs line n of `source` with line n of `target`, unless it has an index.

    The training text of a multilingual corpus has each sentence once, however many pairs it is in.
    There, an index lists the two lines of each pair.
    """

    source: Path
    target: Path
    pairs: int
    index: Path | None = None
    is_reversed: bool = False  # If this is true, the index has the target's line first.

    @property
    def reversed(self) -> Self:
        return replace(
            self, source=self.target, target=self.source, is_reversed=not self.is_reversed
        )

    @property
    def paths(self) -> list[Path]:
        return [self.source, self.target, *([self.index] if self.index else [])]

    def line_numbers(self, start: int = 0, end: int | None = None) -> NDArray[np.uint32]:
        """Give the lines of the source and of the target, from 0, in the shape [pairs, 2]."""
        end = self.pairs if end is None else min(end, self.pairs)
        if not self.index:
            return np.arange(start, end, dtype=LINE_NUMBER)[:, None].repeat(2, axis=1)
        offset = 2 * start * LINE_NUMBER.itemsize
        numbers = np.fromfile(self.index, LINE_NUMBER, 2 * (end - start), offset=offset)
        return numbers.reshape(-1, 2)[:, :: -1 if self.is_reversed else 1]

    def blocks(self) -> Iterator[tuple[list[str], list[str]]]:
        """Yield the pairs in blocks, each as a list of sources and a list of their targets."""
        numbers, sources, targets = self.line_numbers(), _Lines(self.source), _Lines(self.target)
        for start in range(0, len(numbers), BLOCK_PAIRS):
            block = numbers[start : start + BLOCK_PAIRS]
            yield sources.take(block[:, 0]), targets.take(block[:, 1])


def bitexts_of(folder: Path, entries: list[dict[str, Any]]) -> dict[Direction, Bitext]:
    """Return the bitext of each direction, from one split's entries in a manifest."""
    bitexts = {}
    for entry in entries:
        source, target = (folder / name for name in entry["files"])
        index = folder / entry["index"] if "index" in entry else None
        bitexts[Direction(*entry["languages"])] = Bitext(source, target, entry["pairs"], index)
    return bitexts


class _Lines:
    """This class reads the lines of a prepared file by their numbers."""

    def __init__(self, path: Path) -> None:
        self.data = np.memmap(path, np.uint8, "r").data
        with path.open("rb") as lines:
            self.starts = np.append(0, np.fromiter(map(len, lines), np.int64).cumsum())

    def take(self, numbers: NDArray[np.uint32]) -> list[str]:
        spans = zip(self.starts[numbers].tolist(), self.starts[numbers + 1].tolist(), strict=True)
        return [str(self.data[start : end - 1], "utf-8") for start, end in spans]
