"""Compute the output layer and the loss as one function.

The logits of a batch would be its largest tensor by far. So they are made a chunk of rows at a
time, and each chunk's gradients are formed before the next one is made. One loop does that for
every built-in criterion, each of which only says what the gradient of a chunk's logits is.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from nmt.kernels.cpu.cross_entropy import softmax_less_gold
from nmt.kernels.cpu.matmul import matmul
from nmt.model.transformer import aligned_rows
from nmt.training.loss_gradients import Weights, of_cross_entropy, of_two_passes

# A chunk has this many logits. A CPU is fastest if they fit its cache; a GPU wants large kernels.
_CHUNK_ELEMENTS = {"cpu": 1 << 22, "cuda": 1 << 28}
_MIN_CHUNK_ROWS = 256
_ONE_PASS = Weights()

# Such a function takes logits [passes * rows, columns], target ids [rows] and counts [rows]. It
# returns some figures of each token [figures, rows], and the gradient for the logits.
ChunkGradient = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


class OutputWeights(NamedTuple):
    weight: Tensor  # [vocabulary, d]
    bias: Tensor | None
    trained_rows: Tensor  # These are the last rows of `weight`, and they get its gradient.


def fused_loss(
    states: Tensor,
    output: OutputWeights,
    targets: Tensor,
    smoothing: float,
    scale: Tensor,
    dtype: torch.dtype = torch.float32,
    is_real: Tensor | None = None,
    weights: Weights = _ONE_PASS,
    with_triton: bool = False,
    has_own_products: bool = False,
    token_weights: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `scale` times the summed loss, to differentiate, and [loss, NLL, KL, reverse KL].

    `states` is [passes, tokens, d], and `weights` matters if there are two passes. `dtype` is that
    of the matrix products. The scale goes in here, and not onto the result, because float16
    gradients would already have underflowed by then. Tokens count only where `is_real` holds.
    `token_weights` multiply each token's gradient, and leave the sums as they are.
    """
    weight, bias, trained_rows = output
    if is_real is None:
        counts = scale.new_ones(len(targets))
    else:
        # A state of zeros gives the weights no gradient, and gets none itself.
        counts, states = is_real.to(scale.dtype), states * is_real[:, None]
    trained = len(trained_rows) if trained_rows.requires_grad else 0
    run = _operator if torch.compiler.is_compiling() else _sums_and_gradients
    with torch.no_grad():
        sums, *gradients = run(
            states, weight, bias, targets, counts, token_weights, scale,
            trained, smoothing, list(weights), dtype, with_triton, has_own_products,
        )  # fmt: skip
    return _WithGradients.apply(sums[0] * scale, states, trained_rows, bias, *gradients), sums


def negative_log_likelihood(
    states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor
) -> Tensor:
    """Return the summed NLL, which unlike training's is exact however unlikely a token is."""
    rows = max(
        _MIN_CHUNK_ROWS, _CHUNK_ELEMENTS["cpu" if states.is_cpu else "cuda"] // 4 // len(weight)
    )
    chunks = zip(states.split(rows), targets.split(rows), strict=True)
    sums = [F.cross_entropy(F.linear(x, weight, bias), gold, reduction="sum") for x, gold in chunks]
    return torch.stack(sums).sum()


def _sums_and_gradients(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    counts: Tensor,
    token_weights: Tensor | None,
    scale: Tensor,
    trained: int,
    smoothing: float,
    weights: list[float],
    dtype: torch.dtype,
    with_triton: bool,
    has_own_products: bool,
) -> list[Tensor]:
    """Return the four sums, and the gradients of the states, the `trained` rows and the bias.

    `counts` is 1 for a token, and 0 for filler. A gradient that nothing needs is empty.
    """
    size = len(weight)
    of_tokens = targets, counts, token_weights
    in_chunks = functools.partial(
        _in_chunks, states, weight, bias, *of_tokens, trained, dtype, has_own_products
    )
    if with_triton or len(states) == 2:
        of_chunk: Callable[..., tuple[Tensor, Tensor]] = of_two_passes
        if with_triton:
            from nmt.kernels.cuda.loss import terms_and_gradient as of_chunk
        terms, *gradients = in_chunks(
            lambda logits, gold, count: of_chunk(
                logits, gold, scale * count, size, smoothing, Weights(*weights)
            )
        )
        return [(terms * counts).sum(1), *gradients]

    # The gradient for the logits is P - (1 - e) one_hot - e / V, with smoothing e. Its last term is
    # the same everywhere, so it is applied to the small results. Unless float16 would underflow, so
    # is the scale. Then only the softmax and the matrix products read a whole chunk.
    early_scale = scale if dtype == torch.float16 else None
    of_logits = (
        softmax_less_gold
        if has_own_products  # Then the logits are float32.
        else functools.partial(of_cross_entropy, scale=early_scale)
    )
    (gold_logits, gold_probs), *gradients = in_chunks(
        lambda logits, gold, _: of_logits(logits, gold, smoothing)
    )
    mean_weight = weight.mean(0, dtype=scale.dtype)
    sum_of_states = states[0].sum(0, dtype=scale.dtype)
    tokens = counts.sum()
    uniform = mean_weight, sum_of_states / size, tokens / size
    if token_weights is not None:
        own = (token_weights * counts)[:, None]
        uniform = own * mean_weight, (own * states[0]).sum(0) / size, own.sum() / size
    for gradient, term in zip(gradients, uniform, strict=True):
        (gradient.mul_(scale) if early_scale is None else gradient).sub_(smoothing * scale * term)

    # The mean of -log P over the vocabulary is the gold token's, plus its lead in the logits.
    nll = -(gold_probs.clamp(min=torch.finfo(scale.dtype).tiny).log() * counts).sum()
    mean_logits = sum_of_states @ mean_weight + (0 if bias is None else tokens * bias.mean())
    loss = nll + smoothing * ((gold_logits * counts).sum() - mean_logits)
    return [F.pad(torch.stack([loss, nll]), (0, 2)), *gradients]


def _in_chunks(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    counts: Tensor,
    token_weights: Tensor | None,
    trained: int,
    dtype: torch.dtype,
    has_own_products: bool,
    of_chunk: ChunkGradient,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return each token's figures, and the gradients of the states, the weight and the bias."""
    (size, width), passes = weight.shape, len(states)
    own_product = functools.partial(matmul, dtype=dtype) if has_own_products else None
    dtype = torch.float32 if own_product else dtype  # The kernel rounds its operands itself.
    matrix, offset = _for_products(weight, bias, dtype)
    # With two passes, a chunk needs several matrices of the logits' size.
    most = _CHUNK_ELEMENTS["cpu" if weight.is_cpu else "cuda"]
    rows = max(_MIN_CHUNK_ROWS, most // size) // passes**2
    first = size - trained
    d_weight = counts.new_zeros(len(matrix) - first if trained else 0, width)
    d_bias = counts.new_zeros(0 if bias is None else size)
    figures, d_states = [], []
    chunks = states.to(dtype).split(rows, 1), targets.split(rows), counts.split(rows)
    for number, (of_passes, gold, count) in enumerate(zip(*chunks, strict=True)):
        x = of_passes.flatten(0, 1)
        logits = own_product(x, matrix.T, offset) if own_product else F.linear(x, matrix, offset)
        own, d_logits = of_chunk(logits, gold, count)
        del logits
        figures.append(own)
        if token_weights is not None:
            d_logits.mul_(token_weights[number * rows :][:rows].repeat(passes)[:, None])
        if bias is not None:
            counted = d_logits.mul_(count.repeat(passes)[:, None])
            d_bias += counted.sum(0, dtype=d_bias.dtype)[:size]
        if missing := len(matrix) - d_logits.size(1):
            d_logits = F.pad(d_logits, (0, missing))
        d_logits = d_logits.to(dtype)
        d_states.append((own_product or torch.mm)(d_logits, matrix).view_as(of_passes))
        if trained and own_product:
            own_product(d_logits.T[first:], x, added=d_weight, out=d_weight)
        # The two forms round differently, and a run that continues must round as it began.
        elif trained and dtype == d_weight.dtype and passes == 1:
            d_weight.addmm_(d_logits.T[first:], x)
        elif trained:
            d_weight += d_logits.T[first:] @ x
    return (
        torch.cat(figures, 1),
        torch.cat(d_states, 1).to(states.dtype),
        d_weight[:trained],
        d_bias,
    )


def _for_products(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    """Cast the output layer. A GPU's fast products also need filler rows, of probability zero."""
    matrix, offset = weight.to(dtype), None if bias is None else bias.to(dtype)
    if weight.is_cpu or (aligned := aligned_rows(matrix)) is matrix:
        return matrix, offset
    return aligned, aligned_rows(
        matrix.new_zeros(len(weight)) if offset is None else offset, -math.inf
    )


# The compiler takes the loop as one operator, so it cannot keep every chunk for the backward pass.
_operator = torch.library.custom_op("nmt::fused_loss", _sums_and_gradients, mutates_args=())


@_operator.register_fake
def _shapes(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    _targets: Tensor,
    counts: Tensor,
    _token_weights: Tensor | None,
    _scale: Tensor,
    trained: int,
    *_: object,
) -> list[Tensor]:
    shapes = [(4,), states.shape, (trained, weight.size(1)), (0 if bias is None else len(bias),)]
    like = [counts, states, counts, counts]
    return [each.new_empty(shape) for each, shape in zip(like, shapes, strict=True)]


class _WithGradients(torch.autograd.Function):
    """This ties a loss to three tensors whose gradients are already known."""

    @staticmethod
    def forward(
        ctx: Any,
        loss: Tensor,
        _states: Tensor,
        _rows: Tensor,
        _bias: Tensor | None,
        *gradients: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(*gradients)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [each * d_loss if each.numel() else None for each in ctx.saved_tensors]
        return None, *gradients, None, None, None
