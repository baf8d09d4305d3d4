"""Repeat the order of data of a run that nmt 0.10 or earlier began.

Those releases shuffled each epoch whole, and sampled the subwords of a whole corpus at once. So
such a run still needs memory for every pair.
"""

import itertools
import math

import numpy as np

from nmt.config.settings import Config
from nmt.data.batching import derive_seed, equal_shares
from nmt.data.order import Segment
from nmt.data.pairs import Origins, Pairs
from nmt.data.shards import BLOCK, Shard, ShardReader, length_limit
from nmt.data.token_files import Ints, Sentences
from nmt.tokenizers.base import Vocabulary


class OldEpoch:
    """An epoch numbers the usable pairs through all pools, and holds their shuffled numbers."""

    def __init__(
        self,
        number: int,
        segment: Segment,
        shards: list[Shard],
        vocabulary: Vocabulary,
        config: Config,
        takes_turns: bool,
    ) -> None:
        """With `takes_turns`, the pairs that a fractional weight adds rotate, and are not drawn."""
        self.number, self.reader = number, ShardReader(shards)
        if strength := config.train.subword_sampling:
            self._resegment(vocabulary, config, strength)
        self._starts = np.cumsum([0, *self.reader.sizes])
        # NumPy promises that RandomState's draws never change, so an upgrade cannot alter a run.
        random = np.random.RandomState(np.random.MT19937([config.seed, number]))
        parts = []
        for draws, span in zip(segment.draws, itertools.pairwise(self._starts), strict=True):
            pairs = np.arange(*span, dtype=np.uint32)
            passes, rest = divmod(draws, max(1, len(pairs)))
            parts += [pairs] * passes
            if rest and takes_turns:
                parts.append(_in_turn(pairs, config.seed + number * rest, rest))
            elif rest:
                parts.append(random.permutation(pairs)[:rest])
        self._order = np.concatenate(parts)
        del parts, pairs  # Free the memory before the next large arrays are made.
        random.shuffle(self._order)
        lengths = np.empty(self._starts[-1], np.int32)
        for start in range(0, len(lengths), BLOCK):
            block = np.arange(start, min(start + BLOCK, len(lengths)))
            lengths[block] = self.reader.target_lengths(self._origins(block))
        self._bounds = equal_shares(lengths[self._order], segment.updates)

    def update(self, index: int) -> Pairs:
        numbers = self._order[self._bounds[index] : self._bounds[index + 1]]
        return self.reader.read(self._origins(numbers))

    def _origins(self, numbers: Ints) -> Origins:
        pools = self._starts.searchsorted(numbers, side="right") - 1
        return self.reader.origins(pools, numbers - self._starts[pools])

    def _resegment(self, vocabulary: Vocabulary, config: Config, strength: float) -> None:
        """Let the reader read the same text from memory, split into subwords at random."""
        for corpus, shard in enumerate(self.reader.shards):
            sides = []
            for side, part in enumerate(shard.tokens.sentences("train")):
                room = length_limit(config) - max(len(ids[side]) for ids in self.reader.leading)
                plain = [part[index] for index in range(len(part))]
                seed = derive_seed(config.seed, self.number, side) + corpus
                both = zip(plain, vocabulary[side].resegment(plain, strength, seed), strict=True)
                fitting = [new if len(new) < room else old for old, new in both]
                sides.append(Sentences.from_lists(fitting, vocabulary[side].eos_id))
            self.reader.sides[corpus] = sides


def _in_turn(pairs: Ints, first_turn: int, count: int) -> Ints:
    """Return `count` steps of a walk that visits every pair once before it repeats any.

    The stride is the golden section of the size, so any stretch spreads over the whole corpus.
    """
    size = len(pairs)
    stride = next(n for n in itertools.count(round(0.618 * size)) if math.gcd(n, size) == 1)
    start = first_turn * stride % size
    return pairs[(start + stride * np.arange(count)) % size]
