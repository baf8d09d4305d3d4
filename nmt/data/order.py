"""Decide which pairs a run draws at which step, by arithmetic on the seed and the step alone.

Each pool is walked in a pseudo-random order, with a new one for each pass. That order is computed,
and not stored, so neither memory nor the time to find a step grows with the corpus.
"""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmt.data.batching import derive_seed
from nmt.data.token_files import Ints

WINDOW = 32  # Up to this many updates are drawn together, and then cut into equal shares.
_ROUNDS = 8
_FEWEST_BITS = 3  # A Feistel network with narrower halves would favour some orders.

Words = NDArray[np.uint64]


@dataclass(frozen=True)
class Segment:
    """A segment is a stretch of a run with one mix. It lasts until the next one begins."""

    step: int  # This is its first update.
    weights: dict[str, float]
    # One round of the mix draws this many pairs from each pool, in this many updates.
    draws: list[int]
    updates: int
    in_old_order: bool = False  # `epoch_order.py` orders such a segment.

    def drawn_in(self, updates: int, pools: int) -> Ints:
        """Count the pairs that the segment's first `updates` draw from each of the run's pools."""
        counts = dealt(sum(self.draws) * updates // self.updates, self.draws)
        return np.array(counts + [0] * (pools - len(counts)))


class Window(NamedTuple):
    steps: range
    # The window's draws from each pool lie between these counts of all draws from it.
    starts: Ints
    ends: Ints


def segment_at(segments: Sequence[Segment], step: int) -> int:
    return bisect.bisect([each.step for each in segments], step) - 1


def dealt(count: int, draws: Sequence[int]) -> list[int]:
    """Share out `count` in proportion to `draws`. No share ever falls as `count` rises."""
    shares, left = [], sum(draws)
    for own in draws:
        shares.append(count * own // left if own else 0)
        count, left = count - shares[-1], left - own
    return shares


def window_at(segments: Sequence[Segment], step: int, pools: int) -> Window:
    """Find the window of a step. It does not depend on any segment that begins after that step.

    Each pool's walk goes on from where the earlier segments left it.
    """
    *earlier, own = begun = segments[: segment_at(segments, step) + 1]
    before = np.zeros(pools, np.int64)
    for segment, following in zip(earlier, begun[1:], strict=True):
        before += segment.drawn_in(following.step - segment.step, pools)
    rounds, place = divmod(step - own.step, own.updates)
    windows = -(-own.updates // WINDOW)
    number = ((place + 1) * windows - 1) // own.updates
    first, end = (rounds * own.updates + own.updates * n // windows for n in (number, number + 1))
    starts, ends = (before + own.drawn_in(updates, pools) for updates in (first, end))
    return Window(range(own.step + first, own.step + end), starts, ends)


def walk(sizes: Sequence[int], starts: Ints, ends: Ints, seed: int) -> tuple[Ints, Ints]:
    """Return the pool of each draw and its rank in that pool, with the pools evenly interleaved."""
    pools, ranks, turns = [], [], []
    for pool in itertools.compress(range(len(sizes)), ends > starts):
        passes, places = np.divmod(np.arange(starts[pool], ends[pool]), sizes[pool])
        keys = _mixed(passes.astype(np.uint64) + np.uint64(derive_seed(seed, pool) << 32))
        ranks.append(permuted(places, sizes[pool], keys))
        pools.append(np.full(len(places), pool))
        turns.append((np.arange(len(places)) + 0.5) / len(places))
    order = np.concatenate(turns).argsort(kind="stable")
    return np.concatenate(pools)[order], np.concatenate(ranks)[order]


def permuted(places: Ints, size: int, keys: Words) -> Ints:
    """Return what stands at each place in the permutation of range(`size`) that its key chooses.

    A Feistel network permutes the numbers of an even count of bits. A result that is too large goes
    through it again, which is called cycle walking (Black and Rogaway, 2002).
    """
    bits = np.uint64(max(_FEWEST_BITS, ((size - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << bits) - np.uint64(1)
    values, walking = places.astype(np.uint64), np.arange(len(places))
    while len(walking):
        left, right, own = values[walking] >> bits, values[walking] & mask, keys[walking]
        for number in range(_ROUNDS):
            left, right = right, left ^ (_mixed(own + right + np.uint64(number << 32)) & mask)
        values[walking] = left << bits | right
        walking = walking[values[walking] >= size]
    return values.astype(np.int64)


def _mixed(words: Words) -> Words:
    """Scramble 64-bit words, with the finaliser of SplitMix64."""
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> np.uint64(31)
