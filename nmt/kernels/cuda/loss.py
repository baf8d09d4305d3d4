"""This kernel computes the loss of a chunk of logits and its gradient, in two sweeps over a row.

It serves label-smoothed cross-entropy, and the criteria in which two forward passes should agree.
The formulas are those of `nmt/training/loss_gradients.py`.
"""

# Triton reads an annotation as the type to compile for, so a kernel's pointers have none.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK, WARPS = 4096, 8
# This stands for the logits past the vocabulary's end. With -inf, their differences would be NaN.
_ABSENT = tl.constexpr(-1e30)


@triton.jit
def _block(row, columns, width, size):
    """Load a block of logits. Masking by the padded `width` lets one load fetch many at once."""
    return tl.where(columns < size, tl.load(row + columns, columns < width).to(tl.float32), _ABSENT)


@triton.jit
def _with_block(highest, total, lead, logits, difference):
    """Add a block to the running sums of exp(logit - highest), alone and times `difference`."""
    new_highest = tl.maximum(highest, tl.max(logits, 0))
    shrink, weights = tl.exp(highest - new_highest), tl.exp(logits - new_highest)
    return (
        new_highest,
        total * shrink + tl.sum(weights, 0),
        lead * shrink + tl.sum(weights * difference, 0),
    )


@triton.jit
def loss_kernel(
    logits, targets, factors, terms, rows, width, size, smoothing, of_second, of_kl, of_reverse_kl,
    TWO_PASSES: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0)
    first = logits + token.to(tl.int64) * width
    second = logits + (token + rows).to(tl.int64) * width if TWO_PASSES else first
    gold, factor = tl.load(targets + token), tl.load(factors + token)
    gold_p, gold_q = tl.load(first + gold).to(tl.float32), tl.load(second + gold).to(tl.float32)

    zero = tl.zeros([], tl.float32)
    highest_p, total_p, lead_p, sum_p = zero + _ABSENT, zero, zero, zero
    highest_q, total_q, lead_q, sum_q = zero + _ABSENT, zero, zero, zero
    for start in range(0, size, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        a = _block(first, columns, width, size)
        b = _block(second, columns, width, size) if TWO_PASSES else a
        highest_p, total_p, lead_p = _with_block(highest_p, total_p, lead_p, a, a - b)
        sum_p += tl.sum(tl.where(columns < size, a, 0.0), 0)
        if TWO_PASSES:
            highest_q, total_q, lead_q = _with_block(highest_q, total_q, lead_q, b, b - a)
            sum_q += tl.sum(tl.where(columns < size, b, 0.0), 0)

    log_sum_p = highest_p + tl.log(total_p)
    loss = log_sum_p - (1 - smoothing) * gold_p - smoothing * sum_p / size
    log_sum_q, kl, reverse_kl = log_sum_p, zero, zero
    if TWO_PASSES:
        log_sum_q = highest_q + tl.log(total_q)
        kl = lead_p / total_p - log_sum_p + log_sum_q
        reverse_kl = lead_q / total_q - log_sum_q + log_sum_p
        loss += of_second * (log_sum_q - (1 - smoothing) * gold_q - smoothing * sum_q / size)
        loss += of_kl * kl + of_reverse_kl * reverse_kl
    tl.store(terms + token, loss)
    tl.store(terms + rows + token, log_sum_p - gold_p)
    tl.store(terms + 2 * rows + token, kl)
    tl.store(terms + 3 * rows + token, reverse_kl)
    tl.debug_barrier()  # Every thread must have read the gold logits before any is overwritten.

    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        wanted = tl.where(columns == gold, 1 - smoothing, 0.0)
        wanted += tl.where(columns < size, smoothing / size, 0.0)
        log_p = _block(first, columns, width, size) - log_sum_p
        p = tl.exp(log_p)
        d_first = p - wanted
        if TWO_PASSES:
            log_q = _block(second, columns, width, size) - log_sum_q
            q, ratio = tl.exp(log_q), log_p - log_q
            d_first += of_kl * p * (ratio - kl) + of_reverse_kl * (p - q)
            d_second = of_second * (q - wanted) + of_kl * (q - p)
            d_second -= of_reverse_kl * q * (ratio + reverse_kl)
            tl.store(second + columns, factor * d_second, columns < width)
        tl.store(first + columns, factor * d_first, columns < width)


def terms_and_gradient(
    logits: Tensor,
    targets: Tensor,
    factors: Tensor,
    size: int,
    smoothing: float,
    weights: tuple[float, float, float],
) -> tuple[Tensor, Tensor]:
    """Return each token's [loss, NLL, KL, reverse KL] as [4, tokens], and the logits' gradient.

    `logits` has a row for each token, and then as many again if there is a second pass. Its first
    `size` columns are the vocabulary. The gradient, times each token's factor, overwrites `logits`.
    """
    logits, rows = logits.contiguous(), len(targets)
    terms = logits.new_empty((4, rows), dtype=torch.float32)
    loss_kernel[(rows,)](
        *(logits, targets.contiguous(), factors.contiguous(), terms),
        *(rows, logits.size(1), size, float(smoothing), *map(float, weights)),
        TWO_PASSES=len(logits) > rows,
        BLOCK=BLOCK,
        num_warps=WARPS,
    )
    return terms, logits
