"""Keep many lists of numbers, such as the words of each sentence, in one flat array."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Rows:
    """Row i is `values[offsets[i]:offsets[i + 1]]`."""

    values: Ints
    offsets: Ints

    @classmethod
    def of_sizes(cls, values: Ints, sizes: Ints) -> Self:
        return cls(values, np.append(0, sizes.cumsum()))

    @classmethod
    def grouped(cls, owners: Ints, values: Ints, rows: int) -> Self:
        """Put each value into the row that `owners` names. Each row is sorted, without repeats."""
        keys, _ = tally(owners.astype(np.int64) << 32 | values)
        return cls.of_sizes(keys & 0xFFFFFFFF, np.bincount(keys >> 32, minlength=rows))

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> Self:
        values = np.concatenate([part.values for part in parts])
        return cls.of_sizes(values, np.concatenate([part.sizes for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @functools.cached_property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def owners(self) -> Ints:
        """Return the number of each value's row."""
        return np.arange(len(self)).repeat(self.sizes)

    def places(self, rows: Ints) -> Ints:
        """Return the indices in `values` of all that these rows hold."""
        return ranges(self.offsets[rows], self.sizes[rows])

    def take(self, rows: Ints) -> Self:
        return self.of_sizes(self.values[self.places(rows)], self.sizes[rows])

    def where(self, is_kept: Mask) -> Self:
        """Keep only the marked values. Every row stays, though it may become empty."""
        return type(self)(self.values[is_kept], np.append(0, is_kept.cumsum())[self.offsets])


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """Concatenate the ranges that have these starts and sizes."""
    return (starts - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum())


def tally(keys: Ints) -> tuple[Ints, Ints]:
    """Return the distinct keys in order, and how often each occurs."""
    return np.unique(keys, return_counts=True)


def best_of_each(owners: Ints, scores: Floats, most: int) -> Ints:
    """Return the indices of each owner's `most` highest scores, grouped by owner."""
    order = np.lexsort((-scores, owners))
    _, sizes = tally(owners)
    return order[ranges(sizes.cumsum() - sizes, sizes.clip(max=most))]


def batches(costs: Ints, budget: int) -> list[Ints]:
    """Divide the indices of `costs` into consecutive batches that each cost about `budget`."""
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(costs.cumsum() // budget)) + 1)
