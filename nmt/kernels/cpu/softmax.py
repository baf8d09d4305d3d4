"""Compute log-softmax and an ensemble's mean probabilities, on logits padded to whole panels."""

import math

import numpy as np

from nmt.kernels.cpu.packed_linear import Floats, padded
from nmt.kernels.cpu.tiles import PANEL
from nmt.kernels.cpu.vectors import (
    LANES,
    Vector,
    absolute,
    exp,
    largest_of,
    load,
    maximum,
    splat,
    store,
    sum_of,
)
from nmt.kernels.jit import EntryPoint, kernel

_FLOOR = -1e30  # Log-probabilities are clamped to this, since -inf minus -inf would be NaN.


@kernel
def column_maxima(logits: Floats, end: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Read the logits as lines of one panel's width, and find each column's maximum."""
    a = b = c = d = splat(-np.inf)
    for i in range(0, end, PANEL):
        a = maximum(a, load(logits, i, LANES))
        b = maximum(b, load(logits, i + LANES, LANES))
        c = maximum(c, load(logits, i + 2 * LANES, LANES))
        d = maximum(d, load(logits, i + 3 * LANES, LANES))
    return a, b, c, d


@kernel
def normaliser(logits: Floats, size: int) -> tuple[np.float32, np.float32]:
    """Return the largest logit and the log of the sum of exp(logit - largest).

    Subtracting both gives log-probabilities. The padding after `size` logits becomes -inf.
    """
    end = padded(size)
    for i in range(size, end):
        logits[i] = -np.inf
    a, b, c, d = column_maxima(logits, end)
    top, total = largest_of(maximum(maximum(a, b), maximum(c, d))), splat(0.0)
    for i in range(0, end, LANES):
        total = total + exp(load(logits, i, LANES) - top)
    return top, np.float32(math.log(sum_of(total)))


@EntryPoint
@kernel
def add_log_probs(logits: Floats, size: int, member: int, members: int, out: Floats) -> None:
    """Add one member's share to the ensemble's log-probabilities, in `out` [rows, size]."""
    if len(out) != len(logits) or out.shape[1] != size or logits.shape[1] < padded(size):
        raise IndexError("The logits do not fit their log-probabilities.")
    for row in range(len(logits)):
        own, mixed = logits[row], out[row]
        top, log_total = normaliser(own, size)
        for i in range(0, size, LANES):
            value = load(own, i, size - i) - top - (log_total + math.log(members))
            if member:
                before = load(mixed, i, size - i)
                gap = maximum(value, _FLOOR) - maximum(before, _FLOOR)
                value = maximum(value, before) + _log1p(exp(0.0 - absolute(gap)))
            store(mixed, i, size - i, value)


@kernel
def _log1p(x: Vector) -> Vector:
    """Return log(1 + x) for x from 0 to 1, to within 2e-7, by a series of 2 artanh(x / (2 + x))."""
    z = x / (2.0 + x)
    s = z * z
    return z * (2.0 + s * (2 / 3 + s * (2 / 5 + s * (2 / 7 + s * (2 / 9 + s * (2 / 11))))))
