"""A shard is one corpus's token files, as a run uses them. Each of its directions is a pool."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from nmt.config.settings import Config
from nmt.data.array_files import SentenceFiles
from nmt.data.binarize import TokenFolder
from nmt.data.columns import read_cells
from nmt.data.pairs import ORIGIN, Origins, Pairs
from nmt.data.token_files import Ints, Sentences
from nmt.text.directions import Direction
from nmt.tokenizers.language_tokens import LeadingIds

BLOCK = 1 << 17  # A pass over a whole corpus reads this many pairs at once.


def length_limit(config: Config) -> int:
    """Return the most tokens that a side may have, its end-of-sentence token included."""
    return min(config.train.max_length, config.model.max_positions)


class Pool(NamedTuple):
    """A pool's figures count the usable pairs of one direction, with their language tokens."""

    pairs: int
    target_tokens: int
    longest: int


@dataclass(frozen=True)
class Shard:
    name: str
    tokens: TokenFolder
    directions: Sequence[Direction]
    leading: Sequence[LeadingIds]  # Each direction has its language tokens, which may be none.
    tag: str | None = None  # This starts each stored source.
    is_monolingual: bool = False  # Both sides then hold the same text.
    # `counted` fills in the next two fields.
    pools: Sequence[Pool] = ()
    left_out: Ints = field(default_factory=lambda: np.zeros(0, np.uint32))

    def open(self, split: str = "train") -> list[SentenceFiles]:
        return list(map(SentenceFiles.of, self.tokens.sentences(split)))

    def counted(self, limit: int, held_out: Ints) -> Self:
        """Leave out the `held_out` pairs and those with over `limit` tokens, and count the rest."""
        sides, pools, left_out = self.open(), [], []
        bounds = itertools.pairwise(itertools.accumulate(self.tokens.sizes("train"), initial=0))
        for (first, last), leading in zip(bounds, self.leading, strict=True):
            pairs = tokens = longest = 0
            for start in range(first, last, BLOCK):
                end = min(start + BLOCK, last)
                source, target = (
                    side.lengths_between(start, end) + len(ids)
                    for side, ids in zip(sides, leading, strict=True)
                )
                widths = np.maximum(source, target)
                fits = widths <= limit
                fits[held_out[slice(*held_out.searchsorted([start, end]))] - start] = False
                left_out.append((start + np.flatnonzero(~fits)).astype(np.uint32))
                pairs += int(fits.sum())
                tokens += int(target[fits].sum())
                longest = max(longest, int(widths[fits].max(initial=0)))
            pools.append(Pool(pairs, tokens, longest))
        return replace(self, pools=pools, left_out=np.concatenate(left_out))


class ShardReader:
    """The reader fetches training pairs from a run's shards, and numbers their pools in turn."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards
        self.sides: list[Sequence[SentenceFiles | Sentences]] = [each.open() for each in shards]
        self.columns = [each.tokens.columns("train") for each in shards]
        self.sizes = [pool.pairs for shard in shards for pool in shard.pools]
        self.leading = [ids for shard in shards for ids in shard.leading]
        self._corpus = np.repeat(np.arange(len(shards)), [len(each.pools) for each in shards])
        # This counts, for each pool, the usable pairs that come before it in its shard.
        self._before = np.concatenate(
            [np.cumsum([0, *(pool.pairs for pool in shard.pools[:-1])]) for shard in shards]
        )
        # This counts the usable pairs that come before each pair that is left out.
        self._gaps = [s.left_out - np.arange(len(s.left_out), dtype=np.uint32) for s in shards]

    def origins(self, pools: Ints, ranks: Ints) -> Origins:
        """Locate pairs, given each one's pool and its rank among the usable pairs of that pool."""
        origins = np.zeros(len(pools), ORIGIN)
        origins["pool"], origins["corpus"] = pools, self._corpus[pools]
        ranks = (ranks + self._before[pools]).astype(np.uint32)
        for corpus, rows in _by_corpus(origins):
            origins["number"][rows] = ranks[rows] + self._gaps[corpus].searchsorted(
                ranks[rows], side="right"
            )
        return origins

    def target_lengths(self, origins: Origins) -> Ints:
        """Return the lengths of the stored targets, with their language tokens."""
        lengths = np.array([len(ids.target) for ids in self.leading])[origins["pool"]]
        for corpus, rows in _by_corpus(origins):
            lengths[rows] += self.sides[corpus][1].lengths_at(origins["number"][rows])
        return lengths

    def read(self, origins: Origins) -> Pairs:
        """Return the pairs as they are stored, without language tokens."""
        groups, numbers = _by_corpus(origins), origins["number"]
        places = np.argsort(np.concatenate([rows for _, rows in groups]))
        source, target = (
            Sentences.joining([self.sides[c][side].take(numbers[rows]) for c, rows in groups])
            for side in (0, 1)
        )
        columns = {name: np.full(len(origins), "", object) for own in self.columns for name in own}
        for corpus, rows in groups:
            for name, column in self.columns[corpus].items():
                columns[name][rows] = read_cells(column, numbers[rows])
        return Pairs(source.take(places), target.take(places), origins, columns)


def _by_corpus(origins: Origins) -> list[tuple[int, Ints]]:
    corpora = origins["corpus"]
    return [(each, np.flatnonzero(corpora == each)) for each in np.unique(corpora).tolist()]


def with_language_tokens(pairs: Pairs, leading: Sequence[LeadingIds]) -> Pairs:
    """Start each sentence with the `leading` ids of its pool."""

    def started(sentences: Sentences, by_pool: Sequence[tuple[int, ...]]) -> Sentences:
        if not any(by_pool):
            return sentences
        flat = np.fromiter(itertools.chain(*by_pool), np.int64)
        table = Sentences.of(flat, np.array(list(map(len, by_pool))))
        ids, counts = table.gather(pairs.origins["pool"])
        places = np.repeat(sentences.offsets[:-1], counts)
        return Sentences.of(np.insert(sentences.ids, places, ids), sentences.lengths() + counts)

    return pairs.with_sides(*map(started, pairs.sides, zip(*leading, strict=True)))
