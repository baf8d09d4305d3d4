"""A band holds the few places, out of all, where a link between two documents is looked for."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from nmt.lexicon.rows import Ints, ranges

MARGIN = 4  # An anchor may be wrong by this many sentences.
_WIDEST = 200  # Between anchors that are further apart on both sides, only a strip is searched.
_STRIP = 30


@dataclass(frozen=True)
class Band:
    """Node (i, j) lies before source sentence i and before target sentence j.

    Row r has the nodes with i = `top` + r and `starts[r] <= j < ends[r]`. Neither array ever falls.
    The cells are the nodes in this order.
    """

    top: int
    starts: Ints
    ends: Ints

    @classmethod
    def rectangle(cls, first: tuple[int, int], last: tuple[int, int]) -> Self:
        rows = last[0] - first[0] + 1
        return cls(first[0], np.full(rows, first[1]), np.full(rows, last[1] + 1))

    @classmethod
    def through(cls, anchors: Ints) -> Self:
        """Cover the paths through the nodes `anchors` [n, 2], which run from corner to corner."""
        rows, (down, across) = np.arange(anchors[0, 0], anchors[-1, 0] + 1), anchors.T
        starts = across[(down.searchsorted(rows) - 1).clip(min=0)]
        ends = across[down.searchsorted(rows, "right").clip(max=len(down) - 1)]
        for gap in np.flatnonzero(np.diff(anchors, axis=0).min(1) > _WIDEST):
            (top, left), (bottom, right) = anchors[gap : gap + 2]
            line = np.linspace(left, right, bottom - top + 1).astype(int)
            width, place = _STRIP * max(1, (right - left) // (bottom - top)), top - rows[0]
            starts[place + 1 :][: len(line) - 1] = (line[:-1] - width).clip(min=left)
            ends[place:][: len(line) - 1] = (line[1:] + width).clip(max=right)
        starts = starts[(rows - rows[0] - MARGIN).clip(min=0)] - MARGIN
        ends = ends[(rows - rows[0] + MARGIN).clip(max=len(rows) - 1)] + MARGIN
        return cls(int(rows[0]), starts.clip(min=across[0]), ends.clip(max=across[-1]) + 1)

    def __len__(self) -> int:
        return int(self.offsets[-1])

    @functools.cached_property
    def offsets(self) -> Ints:
        return np.append(0, (self.ends - self.starts).cumsum())

    @functools.cached_property
    def nodes(self) -> tuple[Ints, Ints]:
        """Give each cell's i and j."""
        widths = self.ends - self.starts
        return (self.top + np.arange(len(widths))).repeat(widths), ranges(self.starts, widths)

    @property
    def arrays(self) -> tuple[Ints, Ints, Ints]:
        """Give the band as the kernels take it."""
        return self.starts, self.ends, self.offsets

    def cells(self, sources: Ints, targets: Ints) -> Ints:
        return (self.offsets[:-1] - self.starts)[sources - self.top] + targets

    def transposed(self) -> Self:
        columns = np.arange(self.starts[0], self.ends[-1])
        starts, ends = (edge.searchsorted(columns, "right") for edge in (self.ends, self.starts))
        return type(self)(int(columns[0]), self.top + starts, self.top + ends)
