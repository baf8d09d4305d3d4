"""Compute attention within whole, unpadded sentences, forward and backward, for training.

A task is one head of one sentence. Its weights are [keys, queries], so that the lanes of a vector
are 16 queries and a softmax never sums across lanes. The backward pass computes them again.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt.kernels import refuse_score_bias
from nmt.kernels.cpu.blocks import (
    NO_VIEW,
    View,
    block_product,
    moved,
    prefetch,
    room_for,
    transpose,
    transposed,
    view_of,
)
from nmt.kernels.cpu.dropout import Mask, draw_mask, dropped
from nmt.kernels.cpu.openmp import Team, on_each_thread, share_of, team_for
from nmt.kernels.cpu.packed_linear import Floats
from nmt.kernels.cpu.vectors import LANES, exp, load, maximum, ones_from, splat, store
from nmt.kernels.jit import FEATURES, EntryPoint, jit, kernel

_one_panel = block_product(8 if "avx512f" in FEATURES else 4, LANES)
_HIDDEN = 1e30  # This is subtracted from the score of a key that a query may not see.


class _Shape(NamedTuple):
    query_offsets: NDArray[np.int64]
    key_offsets: NDArray[np.int64]
    heads: int
    d: int
    side: int  # This multiple of 16 is at least `d` and every sentence's length.
    is_causal: bool
    mask: Mask


class _Job(NamedTuple):
    """A job holds matrices [tokens, heads * d]. In the forward pass, its gradients are empty."""

    shape: _Shape
    queries: View
    keys: View
    values: View
    mixed: View  # This is the output, or in the backward pass its gradient.
    d_queries: View
    d_keys: View
    d_values: View
    room: Floats
    no_addend: View


def sentence_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    _longest: int,
    causal: bool,
    dropout: float,
    bias: Tensor | None,
) -> Tensor:
    """Compute attention in float32, as a kernel for `VariableLengthAttention`.

    Inputs are [tokens, heads, d]. A tensor that is given for several inputs holds all their heads.
    """
    refuse_score_bias(bias)
    inputs = [list(group) for _, group in itertools.groupby((queries, keys, values), id)]
    heads, d = queries.size(1) // len(inputs[0]), queries.size(2)
    if keys.size(0) != values.size(0) or any(
        group[0].shape[1:] != (len(group) * heads, d) for group in inputs
    ):
        raise ValueError(f"Keys {keys.shape} and values {values.shape} do not fit the queries.")
    offsets = [each.numpy().astype(np.int64) for each in (query_offsets, key_offsets)]
    most = d
    for own, tokens in zip(offsets, (queries, keys), strict=True):
        lengths = own[1:] - own[:-1]
        if len(own) != len(offsets[0]) or own[0] or own[-1] != tokens.size(0) or lengths.min() < 1:
            raise ValueError("The offsets must cut the tokens into sentences that are not empty.")
        most = max(most, int(lengths.max()))
    side = -(-most // LANES) * LANES
    shape = _Shape(offsets[0], offsets[1], heads, d, side, causal, draw_mask(dropout))
    return _Attention.apply(shape, *(group[0].float() for group in inputs))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shape: _Shape, *inputs: Tensor) -> Tensor:
        ctx.shape, mixed = shape, inputs[0].new_empty(inputs[0].size(0), shape.heads, shape.d)
        ctx.save_for_backward(*inputs)
        _run(shape, *inputs, mixed)
        return mixed

    @staticmethod
    def backward(ctx: Any, d_mixed: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        gradients = [each.new_empty(each.shape) for each in inputs]
        _run(ctx.shape, *inputs, d_mixed, *gradients)
        return None, *gradients


def _run(shape: _Shape, *tensors: Tensor) -> None:
    views = []
    for tensor in tensors:
        matrix = tensor.contiguous().numpy().reshape(tensor.size(0), -1)
        values, _, stride, _ = view_of(matrix)
        views += [View(values, at, stride, 1) for at in range(0, stride, shape.heads * shape.d)]
    team = team_for(views[0].values.size * 4)
    room = room_for(team.threads * (2 * shape.side + LANES) * shape.side)
    run_attention(team, _Job._make([shape, *views, *[NO_VIEW] * (7 - len(views)), room, NO_VIEW]))


@kernel
def _multiply(
    left: View, right: View, out: View, rows: int, depth: int, columns: int, panel: View, zero: View
) -> None:
    for j in range(0, columns, LANES):
        width, own = min(columns - j, LANES), moved(right, 0, j)
        if own.step != 1:
            transpose(transposed(own), width, depth, panel)
            own = panel
        elif width < LANES:
            for k in range(depth):
                line = load(own.values, own.start + k * own.stride, width)
                store(panel.values, panel.start + k * LANES, LANES, line)
            own = panel
        _one_panel(left, own, zero, moved(out, 0, j), rows, depth, width)


@kernel
def _softmax(scores: View, keys: int, queries: int, scale: float, is_causal: bool) -> None:
    room, stride = scores.values, scores.stride
    for i in range(0, queries, LANES):
        first, top, total = scores.start + i, splat(-np.inf), splat(0.0)
        for j in range(keys):
            sees = ones_from(j - i if is_causal else 0)
            score = load(room, first + j * stride, queries - i) * scale - (1.0 - sees) * _HIDDEN
            store(room, first + j * stride, LANES, score)
            top = maximum(top, score)
        for j in range(keys):
            sees = ones_from(j - i if is_causal else 0)
            weight = exp(load(room, first + j * stride, LANES) - top) * sees
            store(room, first + j * stride, LANES, weight)
            total = total + weight
        share = 1.0 / total
        for at in range(first, first + keys * stride, stride):
            store(room, at, LANES, load(room, at, LANES) * share)


@kernel
def _drop(weights: View, keys: int, mask: Mask, first: int) -> None:
    if mask.chance < 1:
        for n in range(0, keys * weights.stride, LANES):
            kept = dropped(load(weights.values, weights.start + n, LANES), mask, first + n)
            store(weights.values, weights.start + n, LANES, kept)


@kernel
def _through_softmax(weights: View, gradient: View, keys: int, queries: int, scale: float) -> None:
    """Turn the gradient of the weights into that of the unscaled scores."""
    room, stride = weights.values, weights.stride
    for i in range(0, queries, LANES):
        mean, left = splat(0.0), queries - i
        for n in range(i, keys * stride, stride):
            mean = mean + load(room, weights.start + n, left) * load(room, gradient.start + n, left)
        for n in range(i, keys * stride, stride):
            lead = (load(room, gradient.start + n, left) - mean) * scale
            store(room, gradient.start + n, LANES, load(room, weights.start + n, left) * lead)


@kernel
def _fetch(view: View, rows: int, head: int, heads: int, width: int) -> None:
    """Prefetch this head's share of the next sentence's rows, which are seldom in the cache."""
    top, bottom = share_of(rows, 1, head, heads)
    for row in range(top, bottom if len(view.values) else top):
        for column in range(0, width, LANES):
            prefetch(view.values, view.start + row * view.stride + column)


@on_each_thread
def _attend(job: _Job, part: int, parts: int) -> None:
    query_offsets, key_offsets, heads, d, side, is_causal, mask = job.shape
    panel, zero = View(job.room, part * (2 * side + LANES) * side, LANES, 1), job.no_addend
    first, end = share_of((len(query_offsets) - 1) * heads, 1, part, parts)
    scale = 1 / math.sqrt(d)
    for task in range(first, end):
        sentence, head, column = task // heads, task % heads, task % heads * d
        i, j = query_offsets[sentence], key_offsets[sentence]
        m, n = query_offsets[sentence + 1] - i, key_offsets[sentence + 1] - j
        queries, mixed = moved(job.queries, i, column), moved(job.mixed, i, column)
        keys, values = moved(job.keys, j, column), moved(job.values, j, column)
        after = min(sentence + 2, len(query_offsets) - 1)
        for view in (job.queries, job.mixed, job.d_queries):
            _fetch(moved(view, i + m, 0), query_offsets[after] - i - m, head, heads, heads * d)
        for view in (job.keys, job.values, job.d_keys, job.d_values):
            _fetch(moved(view, j + n, 0), key_offsets[after] - j - n, head, heads, heads * d)
        weights = View(job.room, panel.start + LANES * side, -(-m // LANES) * LANES, 1)
        _multiply(keys, transposed(queries), weights, n, d, m, panel, zero)
        _softmax(weights, n, m, scale, is_causal)
        if not len(job.d_queries.values):
            _drop(weights, n, mask, task * side * side)
            _multiply(transposed(weights), values, mixed, m, n, d, panel, zero)
            continue
        gradient = moved(weights, n, 0)
        _multiply(values, transposed(mixed), gradient, n, d, m, panel, zero)
        _drop(gradient, n, mask, task * side * side)
        _through_softmax(weights, gradient, n, m, scale)
        _drop(weights, n, mask, task * side * side)
        _multiply(weights, mixed, moved(job.d_values, j, column), n, m, d, panel, zero)
        _multiply(gradient, queries, moved(job.d_keys, j, column), n, m, d, panel, zero)
        _multiply(transposed(gradient), keys, moved(job.d_queries, i, column), m, n, d, panel, zero)


@EntryPoint
@jit
def run_attention(team: Team, job: _Job) -> None:
    _attend(team, job)
