"""The output layer and the loss of two passes that should agree, as in R-Drop and SimCut.

As in `fused_loss.py`, the logits are made a chunk of rows at a time, with their gradients.

Let p and q be the two passes' distributions, and r = log p - log q. For the logits of p, the
gradient of KL(p || q) is p (r - KL(p || q)), and for those of q it is q - p.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from nmt.training.fused_loss import for_products, rows_in_a_chunk


class Weights(NamedTuple):
    """Of the terms beside the first pass's cross-entropy."""

    second_cross_entropy: float
    kl: float  # Of KL(p || q),
    reverse_kl: float  # and of KL(q || p).


def fused_consistency_loss(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    smoothing: float,
    weights: Weights,
    scale: Tensor,
    dtype: torch.dtype,
    trained_rows: Tensor,
    is_real: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`states` is [2, tokens, d]. The other arguments are as in `fused_cross_entropy`.

    It returns `scale` times the summed loss, and the sums [loss, NLL of p, KL, reverse KL].
    """
    counts = weight.new_ones(len(targets)) if is_real is None else is_real.to(weight.dtype)
    arguments = weight.detach(), targets, counts, smoothing, weights, scale, dtype
    return _FusedConsistency.apply(states, trained_rows, bias, *arguments)


def _terms_and_gradient(
    logits: Tensor, gold: Tensor, smoothing: float, weights: Weights
) -> tuple[Tensor, Tensor]:
    """For logits [2, rows, vocabulary], which it overwrites, and target ids [rows].

    It returns the four terms [4, rows] of each token, and the gradient for the logits.
    """
    log_probs = torch.log_softmax(logits, 2, out=logits)
    gold = gold.expand(2, -1)[..., None]
    nll = -log_probs.gather(2, gold)[..., 0]  # [2, rows]
    cross_entropy = (1 - smoothing) * nll - smoothing * log_probs.mean(2)
    ratio = log_probs[0] - log_probs[1]
    probs = log_probs.exp_()
    gradient = probs * ratio
    kl, reverse_kl = gradient[0].sum(1, keepdim=True), -gradient[1].sum(1, keepdim=True)

    # For each pass: the weight of its cross-entropy, of the KL divergence that it leads, and of
    # the one that it follows. The second sees the ratio with the other sign.
    second, forwards, backwards = weights
    passes = (1.0, forwards, backwards, 1, kl), (second, backwards, forwards, -1, reverse_kl)
    for own, (of_gold, leading, following, sign, divergence) in enumerate(passes):
        result = gradient[own].mul_(sign * leading)
        result.addcmul_(probs[own], of_gold + following - leading * divergence)
        if following:
            result.sub_(probs[1 - own], alpha=following)
        if of_gold:
            result.sub_(of_gold * smoothing / logits.size(2))
            result.scatter_add_(1, gold[own], torch.full_like(kl, -of_gold * (1 - smoothing)))

    kl, reverse_kl = kl[:, 0], reverse_kl[:, 0]
    loss = cross_entropy[0] + second * cross_entropy[1] + forwards * kl + backwards * reverse_kl
    return torch.stack([loss, nll[0], kl, reverse_kl]), gradient


class _FusedConsistency(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,  # [2, tokens, d]
        trained_rows: Tensor,
        bias: Tensor | None,
        weight: Tensor,  # [vocabulary, d]
        targets: Tensor,  # [tokens]
        counts: Tensor,  # [tokens]: 1, or 0 for filler.
        smoothing: float,
        weights: Weights,
        scale: Tensor,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        size, first = len(weight), len(weight) - len(trained_rows)
        matrix, offset = for_products(weight, bias, dtype)
        rows = rows_in_a_chunk(weight) // 4  # There are two passes, each with several matrices.
        sums, d_states = weight.new_zeros(4), []
        d_weight = torch.zeros_like(trained_rows) if trained_rows.requires_grad else None
        d_bias = None if bias is None else torch.zeros_like(bias)
        chunks = states.to(dtype).split(rows, 1), targets.split(rows), counts.split(rows)
        for both, gold, count in zip(*chunks, strict=True):
            x = both.flatten(0, 1)
            logits = F.linear(x, matrix, offset)[:, :size].to(weight.dtype).contiguous()
            terms, gradient = _terms_and_gradient(
                logits.view(2, -1, size), gold, smoothing, weights
            )
            sums += (terms * count).sum(1)
            # The scale comes before the products, or float16 would underflow.
            d_logits = gradient.mul_(scale * count[:, None]).flatten(0, 1)
            if d_bias is not None:
                d_bias += d_logits.sum(0)
            if len(matrix) > size:
                d_logits = F.pad(d_logits, (0, len(matrix) - size))
            d_logits = d_logits.to(dtype)
            d_states.append((d_logits @ matrix).view_as(both))
            if d_weight is not None:
                d_weight += (d_logits.T[first:] @ x)[: size - first]
        ctx.save_for_backward(torch.cat(d_states, 1).to(states.dtype), d_weight, d_bias)
        ctx.mark_non_differentiable(sums)
        return sums[0] * scale, sums

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [None if d is None else d * d_outputs[0] for d in ctx.saved_tensors]
        return (*gradients, *[None] * 7)
