"""Compute one row's attention over entries of a KV cache, which are read in place."""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from nmt.kernels.cpu.packed_linear import Floats
from nmt.kernels.cpu.vectors import (
    LANES,
    UPPER_HALF,
    bf16_pairs,
    exp,
    load,
    masked,
    maximum,
    shifted,
    splat,
    store,
    sum_of_quarters,
    sums_of_four,
)
from nmt.kernels.jit import kernel


class Heads(NamedTuple):
    number: int
    d_k: int
    d_v: int
    # If `reach` is positive, a table [2 * reach + 1, heads] of score biases starts at `bias`.
    bias: int
    reach: int
    is_paired: int  # If this is set, each float of the cache holds a key and a value as two bf16.


@register_jitable
def room_for_scores(entries: int) -> int:
    return 4 * entries + LANES


@kernel
def attend(
    work: Floats,
    query: int,
    out: int,
    cache: Floats,
    column: int,
    entries: NDArray[np.int32],
    position: int,
    heads: Heads,
    values: Floats,
    scores: Floats,
) -> None:
    """Write to `work[out]` the attention of the query at `work[query]` over the cache's `entries`.

    An entry's keys start at `column`, and its values follow them unless the two are paired.
    Four heads are computed together, and the last head is repeated to fill a group of four.
    """
    count, d_k, d_v, bias, reach, is_paired = heads
    length, width, scale = len(entries), cache.shape[1], np.float32(1 / math.sqrt(d_k))
    mask, shift, offset = (UPPER_HALF, 16, 0) if is_paired else (-1, 0, count * d_k)
    if room_for_scores(length) > len(scores):
        raise IndexError("The scores do not fit into the working memory.")
    for head in range(0, count, 4):
        spare = count - 1 - head
        second, third, fourth, top = min(1, spare), min(2, spare), min(3, spare), splat(-np.inf)
        for t in range(length):
            own, key = query + head * d_k, entries[t] * width + column + head * d_k
            a = b = c = d = splat(0.0)
            for i in range(0, d_k, LANES):
                j, k, m, left = i + second * d_k, i + third * d_k, i + fourth * d_k, d_k - i
                a = a + load(work, own + i, left) * masked(load(cache, key + i, left), mask)
                b = b + load(work, own + j, left) * masked(load(cache, key + j, left), mask)
                c = c + load(work, own + k, left) * masked(load(cache, key + k, left), mask)
                d = d + load(work, own + m, left) * masked(load(cache, key + m, left), mask)
            score = sums_of_four(a, b, c, d) * scale
            if reach:
                distance = min(max(t - position, -reach), reach) + reach
                biases = load(values, bias + distance * count + head, fourth + 1)
                score = score + sum_of_quarters(biases)  # The sum copies them to each quarter.
            store(scores, 4 * t, LANES, score)
            top = maximum(score, top)

        store(scores, 4 * length, LANES, splat(-np.inf))
        total = splat(0.0)
        for t in range(0, 4 * length, LANES):
            weights = exp(load(scores, t, LANES) - top)
            store(scores, t, LANES, weights)
            total = total + weights
        shares = 4 * length
        store(scores, shares, LANES, 1.0 / sum_of_quarters(total))

        for i in range(0, d_v, LANES):
            j, k, m, left = i + second * d_v, i + third * d_v, i + fourth * d_v, d_v - i
            a = b = c = d = splat(0.0)
            for t in range(length):
                value = entries[t] * width + column + offset + head * d_v
                a = a + shifted(load(cache, value + i, left), shift) * scores[4 * t]
                b = b + shifted(load(cache, value + j, left), shift) * scores[4 * t + 1]
                c = c + shifted(load(cache, value + k, left), shift) * scores[4 * t + 2]
                d = d + shifted(load(cache, value + m, left), shift) * scores[4 * t + 3]
            own = out + head * d_v
            # A repeat of the last head lacks its bias, so the real head is stored after it.
            store(work, own + m, left, d * scores[shares + 3])
            store(work, own + k, left, c * scores[shares + 2])
            store(work, own + j, left, b * scores[shares + 1])
            store(work, own + i, left, a * scores[shares])


@kernel
def remember(
    work: Floats, x: int, cache: Floats, column: int, width: int, is_paired: int, entry: int
) -> None:
    """Copy a row's keys and values into `width` floats of the cache."""
    first = entry * cache.shape[1] + column
    for i in range(0, width, LANES):
        values = load(work, x + i, width - i)
        if is_paired:
            values = bf16_pairs(load(work, x + width + i, width - i), values)
        store(cache, first + i, width - i, values)


@kernel
def add_next_word(
    work: Floats,
    x: int,
    width: int,
    column: int,
    target: Floats,
    written: NDArray[np.int32],
    source: Floats,
    pieces: NDArray[np.int32],
) -> None:
    """Add the mean state of the source word that a parser has reached, as `NextWord` does.

    At `column`, a target entry says whether it is a word, and a source entry whether it starts one.
    The source entry's state follows.
    """
    wanted = np.float32(1)
    for t in range(1, len(written)):
        wanted += target[written[t], column]
    for i in range(0, width, LANES):
        total, words, count = splat(0.0), np.float32(0), 0
        for entry in pieces:
            words += source[entry, column]
            if words == wanted:
                state = entry * source.shape[1] + column + 1
                total, count = total + load(source, state + i, width - i), count + 1
        store(work, x + i, width - i, load(work, x + i, width - i) + total / max(count, 1))
