"""Hold some pairs in memory, such as those of one update, each with where it came from."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nmt.data.factors import Factors
from nmt.data.token_files import Ints, Sentences

# `corpus` counts the run's corpora, and `number` the pairs in that corpus's token files. `pool`
# counts the directions of all the corpora. All of them start at 0.
ORIGIN = np.dtype([("corpus", "i4"), ("number", "i8"), ("pool", "i4"), ("is_reversed", "?")])
Origins = NDArray[np.void]


@dataclass(frozen=True)
class Pairs:
    source: Sentences
    target: Sentences
    origins: Origins  # Two pairs that were joined have the origin of the first.
    # Each extra column has a cell for each pair. It is empty where a pair's corpus lacks it.
    columns: dict[str, NDArray[np.object_]] = field(default_factory=dict)
    weights: NDArray[np.float32] | None = None  # These are from `train.weight_column`.

    @classmethod
    def of(cls, source: Sentences, target: Sentences) -> Self:
        """Make the pairs of a corpus that has just these."""
        origins = np.zeros(len(source), ORIGIN)
        origins["number"] = np.arange(len(source))
        return cls(source, target, origins)

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def sides(self) -> tuple[Sentences, Sentences]:
        return self.source, self.target

    @cached_property
    def lengths(self) -> tuple[Ints, Ints]:
        return self.source.lengths(), self.target.lengths()

    def with_sides(self, source: Sentences, target: Sentences) -> Self:
        return replace(self, source=source, target=target)

    def take(self, rows: Ints) -> Self:
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        weights = None if self.weights is None else self.weights[rows]
        sides = self.source.take(rows), self.target.take(rows)
        return type(self)(*sides, self.origins[rows], columns, weights)

    def with_factors(self, factors: Factors) -> Self:
        """Put the labels of the columns into the sources' ids. A reversed pair has none."""
        if not factors.labels:
            return self
        cells = [np.where(self.origins["is_reversed"], "", self.columns[n]) for n in factors.labels]
        ids = self.source.ids + factors.added_to(self.source, [own.tolist() for own in cells])
        return replace(self, source=Sentences(ids, self.source.offsets))
