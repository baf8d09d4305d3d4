"""Hold some pairs in memory, such as those of one update, each with where it came from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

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
        return type(self)(self.source.take(rows), self.target.take(rows), self.origins[rows])
