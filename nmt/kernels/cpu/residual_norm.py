"""Compute dropout, the residual sum and a norm in one pass over the rows, forward and backward."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmt.kernels.cpu.blocks import NOTHING
from nmt.kernels.cpu.dropout import Mask, draw_mask, dropped
from nmt.kernels.cpu.openmp import Team, on_each_thread, share_of, team_for
from nmt.kernels.cpu.packed_linear import Floats
from nmt.kernels.cpu.vectors import LANES, Vector, load, ones_from, splat, store, sum_of
from nmt.kernels.jit import EntryPoint, jit, kernel

# Each block of rows sums its own gradient of the gains, so that no sum depends on the threads.
_BLOCK = 64


class Norm(NamedTuple):
    gain: Tensor
    bias: Tensor | None
    epsilon: float
    centres: bool  # LayerNorm subtracts the mean, and RMSNorm does not.


class _Shape(NamedTuple):
    rows: int
    width: int
    mask: Mask
    epsilon: float
    centres: bool


def residual_norm(
    x: Tensor | None, branch: Tensor | None, rate: float = 0.0, norm: Norm | None = None
) -> tuple[Tensor, Tensor]:
    """Return x + Dropout(branch) and its norm, in float32. Any of the three may be left out.

    Without a norm, the second result is empty.
    """
    x, branch = (None if each is None else each.float().contiguous() for each in (x, branch))
    gain, bias, epsilon, centres = norm or (None, None, 0.0, False)
    gain, bias = (None if each is None else each.float() for each in (gain, bias))
    ((rows, width),) = {each.shape for each in (x, branch) if each is not None}
    if any(each is not None and each.shape != (width,) for each in (gain, bias)):
        raise ValueError(f"The norm does not fit rows of {width} values.")
    shape = _Shape(rows, width, draw_mask(rate), float(epsilon), centres)
    return _ResidualNorm.apply(shape, x, branch, gain, bias)


def _arrays(*tensors: Tensor | None) -> tuple[Floats, ...]:
    return tuple(NOTHING if t is None else t.numpy().ravel() for t in tensors)


class _ResidualNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, shape: _Shape, x: Any, branch: Any, gain: Any, bias: Any
    ) -> tuple[Tensor, Tensor]:
        total = x if branch is None else torch.empty_like(branch)
        rows = 0 if gain is None else shape.rows
        normed, moments = total.new_empty(rows, shape.width), total.new_empty(rows, 2)
        arrays = _arrays(x, branch, gain, bias, total, normed, moments)
        run_residual_norm(team_for(total.numel()), (shape, arrays))
        ctx.shape = shape
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(None if gain is None else total, gain, moments)
        return total, normed

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        shape, (total, gain, moments) = ctx.shape, ctx.saved_tensors
        _, for_x, for_branch, for_gain, for_bias = ctx.needs_input_grad
        d_total, d_normed = (None if each is None else each.contiguous() for each in upstream)
        d_x, d_branch, by_block = d_total, None, None
        if d_normed is not None and gain is not None:
            d_x = torch.empty_like(d_normed)
            by_block = d_x.new_zeros(-(-shape.rows // _BLOCK), 2, shape.width)
        if d_x is None:
            return (None,) * 5
        if for_branch and shape.mask.chance < 1:
            d_branch = torch.empty_like(d_x)
        arrays = _arrays(total, gain, moments, d_total, d_normed, d_x, d_branch, by_block)
        run_residual_gradients(team_for(d_x.numel()), (shape, arrays))
        d_gain, d_bias = (None, None) if by_block is None else by_block.sum(0)
        gradients = d_x, d_x if d_branch is None else d_branch, d_gain, d_bias
        wanted = zip(gradients, (for_x, for_branch, for_gain, for_bias), strict=True)
        return None, *(gradient if is_wanted else None for gradient, is_wanted in wanted)


@kernel
def _or_zero(array: Floats, start: int, left: int) -> Vector:
    return load(array, start, left) if len(array) else splat(0.0)


@on_each_thread
def _forward(job: tuple[_Shape, tuple[Floats, ...]], part: int, parts: int) -> None:
    (rows, width, mask, epsilon, centres), (x, branch, gain, bias, total, normed, moments) = job
    top, bottom = share_of(rows, _BLOCK, part, parts)
    share = np.float32(1 / width)
    for row in range(top, bottom):
        first, sums, squares = row * width, splat(0.0), splat(0.0)
        for i in range(0, width, LANES):
            at, left = first + i, width - i
            value = _or_zero(x, at, left)
            if len(branch):
                value = value + dropped(load(branch, at, left), mask, at)
                store(total, at, left, value)
            sums = sums + value
        if not len(gain):
            continue
        mean = sum_of(sums) * share if centres else np.float32(0)
        for i in range(0, width, LANES):
            centred = load(total, first + i, width - i) - mean
            if width - i < LANES:
                centred = centred * (1.0 - ones_from(width - i))
            squares = squares + centred * centred
        factor = np.float32(1) / math.sqrt(sum_of(squares) * share + np.float32(epsilon))
        moments[2 * row], moments[2 * row + 1] = mean, factor
        for i in range(0, width, LANES):
            at, left = first + i, width - i
            standard = (load(total, at, left) - mean) * factor
            store(normed, at, left, standard * load(gain, i, left) + _or_zero(bias, i, left))


@on_each_thread
def _backward(job: tuple[_Shape, tuple[Floats, ...]], part: int, parts: int) -> None:
    (rows, width, mask, _, centres), arrays = job
    total, gain, moments, d_total, d_normed, d_x, d_branch, by_block = arrays
    top, bottom = share_of(rows, _BLOCK, part, parts)
    share = np.float32(1 / width)
    for row in range(top, bottom):
        first = row * width
        if len(by_block):
            mean, factor = moments[2 * row], moments[2 * row + 1]
            sums, products = splat(0.0), splat(0.0)
            for i in range(0, width, LANES):
                at, left, own = first + i, width - i, row // _BLOCK * 2 * width + i
                standard, given = (load(total, at, left) - mean) * factor, load(d_normed, at, left)
                store(by_block, own, left, load(by_block, own, left) + given * standard)
                store(by_block, own + width, left, load(by_block, own + width, left) + given)
                given = given * load(gain, i, left)
                sums, products = sums + given, products + given * standard
            shift, slope = sum_of(sums) * share if centres else 0.0, sum_of(products) * share
            for i in range(0, width, LANES):
                at, left = first + i, width - i
                standard = (load(total, at, left) - mean) * factor
                given = load(d_normed, at, left) * load(gain, i, left) - shift - standard * slope
                store(d_x, at, left, given * factor + _or_zero(d_total, at, left))
        if len(d_branch):
            for i in range(0, width, LANES):
                at, left = first + i, width - i
                store(d_branch, at, left, dropped(load(d_x, at, left), mask, at))


@EntryPoint
@jit
def run_residual_norm(team: Team, job: Any) -> None:
    _forward(team, job)


@EntryPoint
@jit
def run_residual_gradients(team: Team, job: Any) -> None:
    _backward(team, job)
