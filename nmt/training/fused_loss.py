"""The output layer and label-smoothed cross-entropy as one function.

The logits of a batch would be its largest tensor by far. So they are made a chunk of rows at a
time, and each chunk's gradients are formed before the next one is made.

Apart from the matrix products, only the softmax reads a whole chunk. The gradient for the logits
is P - (1 - e) one_hot - e / V, with smoothing e. Its second term changes one entry in a row, and
its third is the same everywhere, so that it can be applied to the small results instead.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nmt.model.transformer import aligned_rows

# Logits in a chunk. A CPU is fastest while they fit its cache; a GPU wants few, large kernels.
_CHUNK_ELEMENTS = {"cpu": 1 << 22, "cuda": 1 << 28}
_MIN_CHUNK_ROWS = 256


def fused_cross_entropy(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    smoothing: float,
    scale: Tensor,
    dtype: torch.dtype = torch.float32,
    chunk_rows: int | None = None,
    is_real: Tensor | None = None,
    trained_rows: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`scale` times the summed loss, to differentiate; and the sums [loss, NLL], to log.

    `dtype` is that of the matrix products. The scale goes in here, and not onto the result,
    because float16 gradients would already have underflowed by then. Only the tokens for which
    `is_real` holds count. `trained_rows` are the last rows of `weight`, and get its gradient.
    """
    rows = chunk_rows or rows_in_a_chunk(weight)
    if is_real is None:
        counts = weight.new_ones(len(targets))
    else:
        # A state of zeros gives the weights no gradient, and gets none itself.
        counts, states = is_real.to(weight.dtype), states * is_real[:, None]
    differentiated = states, weight if trained_rows is None else trained_rows, bias
    arguments = weight.detach(), targets, counts, smoothing, scale, rows, dtype
    return _FusedCrossEntropy.apply(*differentiated, *arguments)


def negative_log_likelihood(
    states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor
) -> Tensor:
    """Its sum, without gradients. Unlike the logged one, it is exact however unlikely a token."""
    rows = max(
        _MIN_CHUNK_ROWS, _CHUNK_ELEMENTS["cpu" if states.is_cpu else "cuda"] // 4 // len(weight)
    )
    chunks = zip(states.split(rows), targets.split(rows), strict=True)
    sums = [F.cross_entropy(F.linear(x, weight, bias), gold, reduction="sum") for x, gold in chunks]
    return torch.stack(sums).sum()


def rows_in_a_chunk(weight: Tensor) -> int:
    return max(_MIN_CHUNK_ROWS, _CHUNK_ELEMENTS["cpu" if weight.is_cpu else "cuda"] // len(weight))


def for_products(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    """On a GPU, with rows added that get no probability."""
    matrix, offset = weight.to(dtype), None if bias is None else bias.to(dtype)
    if weight.is_cpu or (aligned := aligned_rows(matrix)) is matrix:
        return matrix, offset
    return aligned, aligned_rows(
        matrix.new_zeros(len(weight)) if offset is None else offset, -math.inf
    )


class _FusedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,  # [tokens, d]
        trained_rows: Tensor,
        bias: Tensor | None,
        weight: Tensor,  # [vocabulary, d]
        targets: Tensor,  # [tokens]
        counts: Tensor,  # [tokens]: 1, or 0 for filler.
        smoothing: float,
        scale: Tensor,
        rows: int,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        size = len(weight)
        matrix, offset = for_products(weight, bias, dtype)
        is_narrow = dtype == torch.float16  # Then the scale must come before the products.
        gold_logits, gold_probs, d_states = [], [], []
        first = size - len(trained_rows)
        d_weight = weight.new_zeros(matrix[first:].shape) if trained_rows.requires_grad else None
        d_bias = None if bias is None else bias.new_zeros(len(matrix))

        columns = states.to(dtype), targets[:, None], counts[:, None]
        for x, gold, count in zip(*(column.split(rows) for column in columns), strict=True):
            logits = F.linear(x, matrix, offset)  # [rows, vocabulary]
            gold_logits.append(logits.gather(1, gold))
            if is_narrow:
                probs = logits.softmax(1, dtype=weight.dtype)
            else:
                probs = torch.softmax(logits, 1, out=logits)
            gold_probs.append(probs.gather(1, gold).to(weight.dtype))
            # Not `scatter_`, which on a CPU copies all of a bf16 chunk to float32 and back.
            row = torch.arange(len(x), device=x.device)[:, None]
            probs[row, gold] = (gold_probs[-1] - (1 - smoothing)).to(probs.dtype)
            d_logits = probs
            if is_narrow:
                d_logits = torch.mul(d_logits, scale, out=logits)
            d_states.append(d_logits @ matrix)
            if d_weight is not None and dtype == weight.dtype:
                d_weight.addmm_(d_logits.T[first:], x)
            elif d_weight is not None:
                d_weight += d_logits.T[first:] @ x
            if d_bias is not None:
                d_bias += d_logits.mul_(count).sum(0, dtype=d_bias.dtype)

        def finished(gradient: Tensor | None, uniform: Tensor) -> Tensor | None:
            """With the scale, and with the term of the uniform distribution."""
            if gradient is None:
                return None
            scaled = gradient if is_narrow else gradient.mul_(scale)
            return scaled.sub_(smoothing * scale * uniform)

        mean_weight, sum_of_states = weight.mean(0), states.sum(0, dtype=weight.dtype)
        tokens = counts.sum()
        ctx.save_for_backward(
            finished(torch.cat(d_states).to(states.dtype), mean_weight),
            finished(None if d_weight is None else d_weight[: size - first], sum_of_states / size),
            finished(None if d_bias is None else d_bias[:size], tokens / size),
        )

        # The mean of -log P over the vocabulary is the gold token's, plus its lead in the logits.
        gold_log_probs = torch.cat(gold_probs).clamp(min=torch.finfo(weight.dtype).tiny).log()
        nll = -(gold_log_probs[:, 0] * counts).sum()
        mean_logits = sum_of_states @ mean_weight + (0 if bias is None else tokens * bias.mean())
        loss = nll + smoothing * ((torch.cat(gold_logits)[:, 0] * counts).sum() - mean_logits)
        sums = torch.stack([loss, nll])
        ctx.mark_non_differentiable(sums)
        return loss * scale, sums

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [None if d is None else d * d_outputs[0] for d in ctx.saved_tensors]
        return (*gradients, *[None] * 7)
