"""Overwrite each row of logits with cross-entropy's gradient while the row is in the CPU cache."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from nmt.kernels.cpu.blocks import prefetch, view_of
from nmt.kernels.cpu.openmp import Team, on_each_thread, share_of, team_for
from nmt.kernels.cpu.vectors import LANES, exp, largest_of, load, maximum, splat, store, sum_of
from nmt.kernels.jit import EntryPoint, jit


def softmax_less_gold(logits: Tensor, gold: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """Return the gold tokens' logits and probabilities as [2, rows], and P - (1 - e) one_hot.

    P is the softmax, and e is `smoothing`. The second result overwrites `logits`.
    """
    logits, ids = logits.contiguous(), gold.numpy().astype(np.int64)
    rows, size = logits.shape
    if ids.shape != (rows,) or ids.min() < 0 or ids.max() >= size:
        raise ValueError(f"Each of {rows} rows needs a gold id below {size}.")
    figures, values = logits.new_empty(2, rows), view_of(logits.numpy()).values
    run_cross_entropy(team_for(rows * size), (values, size, ids, 1.0 - smoothing, figures.numpy()))
    return figures, logits


@on_each_thread
def _of_rows(job: Any, part: int, parts: int) -> None:
    logits, size, gold, confidence, figures = job
    top_row, end = share_of(len(gold), 1, part, parts)
    whole = size - size % LANES
    for row in range(top_row, end):
        first, total = row * size, splat(0.0)
        gold_logit = logits[first + gold[row]]
        tops = splat(gold_logit)
        for i in range(first, first + whole, LANES):
            tops = maximum(tops, load(logits, i, LANES))
        top = largest_of(tops)
        for i in range(first + whole, first + size):
            top = max(top, logits[i])
        for i in range(0, size, LANES):
            prefetch(logits, first + size + i)
            store(logits, first + i, size - i, exp(load(logits, first + i, size - i) - top))
            total = total + load(logits, first + i, size - i)
        share = np.float32(1) / sum_of(total)
        for i in range(0, size, LANES):
            store(logits, first + i, size - i, load(logits, first + i, size - i) * share)
        # The vector's `exp` has a floor, which would cap the loss of a very unlikely token.
        figures[0, row], figures[1, row] = gold_logit, math.exp(gold_logit - top) * share
        logits[first + gold[row]] -= confidence


@EntryPoint
@jit
def run_cross_entropy(team: Team, job: Any) -> None:
    _of_rows(team, job)
