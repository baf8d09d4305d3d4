"""Cut pairs into updates, and an update into the micro-batches of each device.

Everything here works on arrays of lengths and indices.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nmt.data.token_files import Ints
from nmt.storage.files import content_hash


def derive_seed(*parts: object) -> int:
    return int(content_hash(parts), 16) >> 33


def temperature_factors(sizes: Sequence[float], temperature: float) -> list[float]:
    """Return factors that make the sizes proportional to size^(1/T) and keep their total."""
    if temperature == 1 or len(sizes) == 1:
        return [1.0] * len(sizes)
    evened = [size ** (1 / temperature) for size in sizes]
    scale = sum(sizes) / sum(evened)
    return [scale * new / old for new, old in zip(evened, sizes, strict=True)]


def equal_shares(weights: Ints, shares: int) -> Ints:
    """Return bounds that cut `weights` into runs of nearly equal sum, none empty if possible."""
    if len(weights) <= shares:
        return np.minimum(np.arange(shares + 1), len(weights))
    totals = weights.astype(np.int64)
    np.cumsum(totals, out=totals)
    share = np.arange(shares + 1)
    bounds = np.searchsorted(totals, share * int(totals[-1]) // shares, side="right")
    # Push bounds apart where one heavy item spans several shares.
    slack = np.maximum.accumulate(np.clip(bounds - share, 0, len(weights) - shares))
    slack[0] = 0
    return slack + share


def cut_micro_batches(
    pairs: Ints,
    source_lengths: Ints,
    target_lengths: Ints,
    max_tokens: int,
    rank: int = 0,
    ranks: int = 1,
    is_padded: bool = True,
    fewest_parts: int = 1,
) -> list[Ints]:
    """Return one rank's share of `pairs` as micro-batches. The share may be empty.

    Padded batches hold pairs of similar length. Unpadded ones number `fewest_parts` or more, given
    enough pairs, and are as even in size as possible, so that one CUDA graph fits them all.
    """
    source, target = source_lengths[pairs], target_lengths[pairs]
    widths = np.maximum(source, target)
    order = np.lexsort((source, target, widths))
    if is_padded:
        bounds = equal_shares((source + target)[order], ranks)
        mine = order[bounds[rank] : bounds[rank + 1]]
        return [pairs[mine[rows]] for rows in cut_sorted(widths[mine], max_tokens)]
    # Unpadded attention costs by the sentence, so each rank gets as many of every length. The pairs
    # are dealt from the longest down, to and fro, and then put back in the update's random order.
    turn = np.arange(len(order)) % (2 * ranks)
    mine = np.sort(order[::-1][np.minimum(turn, 2 * ranks - 1 - turn) == rank])
    parts = _cut_evenly(source[mine], target[mine], max_tokens, fewest_parts)
    return [pairs[mine[rows]] for rows in parts]


def _cut_evenly(source: Ints, target: Ints, max_tokens: int, fewest: int) -> list[slice]:
    """Return the fewest even parts that each have at most `max_tokens` on a side, or one pair."""
    if not len(source):
        return []
    parts = max(fewest, math.ceil(max(source.sum(), target.sum()) / max_tokens))
    parts = min(parts, len(source))
    while True:
        bounds = equal_shares(np.maximum(source, target), parts)
        sides = (np.add.reduceat(side.astype(np.int64), bounds[:-1]) for side in (source, target))
        if ((np.maximum(*sides) <= max_tokens) | (np.diff(bounds) == 1)).all():
            return [slice(start, end) for start, end in itertools.pairwise(bounds)]
        parts += 1


def cut_sorted(widths: Ints, max_tokens: int, max_rows: int | None = None) -> list[slice]:
    """Cut ascending `widths` into batches. Each has rows x width <= `max_tokens`, or one row."""
    batches = []
    start = 0
    while start < len(widths):
        window = widths[start : start + min(max_rows or max_tokens, max_tokens)]
        padded_sizes = window * np.arange(1, len(window) + 1)
        rows = max(1, int(np.searchsorted(padded_sizes, max_tokens, side="right")))
        batches.append(slice(start, start + rows))
        start += rows
    return batches
