"""Label-smoothed cross-entropy (section 5.4), fused with the output layer.

The logits of a batch, [tokens, vocabulary], would be its largest tensor by far. So they are made
a chunk of rows at a time, and each chunk's gradients are formed before the next one is made.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Logits in a chunk. A CPU is fastest while they fit its cache; a GPU wants few, large kernels.
_CHUNK_ELEMENTS = {"cpu": 1 << 22, "cuda": 1 << 27}
_MIN_CHUNK_ROWS = 256


def fused_cross_entropy(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    smoothing: float,
    scale: Tensor,
    chunk_rows: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`scale` times the summed loss, to differentiate; and the sums [loss, NLL], to log.

    The scale goes in here, and not onto the result, because float16 gradients would already
    have underflowed by then.
    """
    device = states.device.type
    elements = _CHUNK_ELEMENTS.get(device, _CHUNK_ELEMENTS["cuda"])
    rows = chunk_rows or max(_MIN_CHUNK_ROWS, elements // len(weight))
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    with torch.autocast(device, enabled=False):
        return _FusedCrossEntropy.apply(
            states, weight, bias, targets, smoothing, scale, rows, dtype, torch.is_grad_enabled()
        )


class _FusedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,  # [tokens, d]
        weight: Tensor,  # [vocabulary, d]
        bias: Tensor | None,
        targets: Tensor,  # [tokens]
        smoothing: float,
        scale: Tensor,
        rows: int,
        dtype: torch.dtype,  # Of the matrix products. All else is in the weight's type.
        differentiate: bool,
    ) -> tuple[Tensor, Tensor]:
        matrix, offset = weight.to(dtype), None if bias is None else bias.to(dtype)
        nll, uniform = weight.new_zeros(()), weight.new_zeros(())
        if differentiate:
            d_states = torch.empty_like(states)
            d_weight = torch.zeros_like(weight) if weight.requires_grad else None
            d_bias = None if bias is None else torch.zeros_like(bias)

        for start in range(0, len(targets), rows):
            chunk = slice(start, start + rows)
            x, gold = states[chunk].to(dtype), targets[chunk, None]
            log_probs = F.linear(x, matrix, offset).log_softmax(1, dtype=weight.dtype)
            nll -= log_probs.gather(1, gold).sum()
            uniform -= log_probs.sum() / len(weight)
            if not differentiate:
                continue
            # The gradient for the logits: the prediction minus the smoothed target.
            d_logits = log_probs.exp_().sub_(smoothing / len(weight))
            d_logits.scatter_add_(1, gold, d_logits.new_full(gold.shape, smoothing - 1))
            d_logits = d_logits.mul_(scale).to(dtype)
            d_states[chunk] = d_logits @ matrix
            if d_weight is not None and dtype == weight.dtype:
                d_weight.addmm_(d_logits.T, x)
            elif d_weight is not None:
                d_weight += d_logits.T @ x
            if d_bias is not None:
                d_bias += d_logits.sum(0, dtype=d_bias.dtype)

        if differentiate:
            ctx.save_for_backward(d_states, d_weight, d_bias)
        loss = (1 - smoothing) * nll + smoothing * uniform
        sums = torch.stack([loss, nll])
        ctx.mark_non_differentiable(sums)
        return loss * scale, sums

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [None if d is None else d * d_outputs[0] for d in ctx.saved_tensors]
        return (*gradients, *[None] * 6)
