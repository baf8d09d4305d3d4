"""Compute x W^T + b in float32 or int8, with matrices packed once into the panels of `tiles.py`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from nmt.kernels.cpu import team
from nmt.kernels.cpu.team import CLAIMED, DONE, IS_OPEN, JOB, POSTED, Board
from nmt.kernels.cpu.tiles import EXTRA_LINES, INPUT_LEVELS, PANEL, multiply_panel
from nmt.kernels.cpu.vectors import (
    LANES,
    absolute,
    largest_of,
    load,
    load_bytes,
    maximum,
    splat,
    store,
    store_bytes,
    sum_of,
)
from nmt.kernels.jit import kernel

Floats = NDArray[np.float32]

_ROWS_AT_ONCE = 192  # This many rows stay in the cache while each panel is applied to them.
_LEAST_TO_SHARE = 1 << 15  # Fewer packed values take less time than it costs to share the work.
_PANELS_AT_ONCE = 64  # A large matrix is packed in parts, so that it is never copied whole.


class Matrix(NamedTuple):
    """These numbers give a packed matrix's shape, and its place in the array of all matrices."""

    start: int
    inputs: int
    depth: int  # A panel has this many lines of weights.
    panels: int
    is_int8: int


def aligned_floats(count: int) -> Floats:
    """Allocate an array of floats that starts at a cache line."""
    room = np.empty(count + LANES, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:count]


@register_jitable
def padded(width: int) -> int:
    """Round `width` up to whole panels, since a product always writes whole panels."""
    return -(-width // PANEL) * PANEL


class PackedMatrices:
    """One array holds all packed matrices, so that compiled code finds each by its offset."""

    def __init__(self, shapes: Iterable[Iterable[int]], is_int8: bool) -> None:
        self.is_int8, self._used = is_int8, 0
        self.values = aligned_floats(sum(self._size(*shape) for shape in shapes))

    def add(self, weight: Tensor, bias: Tensor | None, factors: Tensor | None = None) -> Matrix:
        """Pack a matrix. In int8, each input's factor multiplies it and divides its weights."""
        outputs, inputs = weight.shape
        depth, panels = self._depth(inputs), padded(outputs) // PANEL
        matrix = Matrix(self._used, inputs, depth, panels, int(self.is_int8))
        self._used += self._size(outputs, inputs)
        biases = torch.zeros(outputs) if bias is None else bias.detach()
        if self.is_int8:
            self.factors(matrix)[:] = 1 if factors is None else factors
        rows = _PANELS_AT_ONCE * PANEL
        parts = self._panels(matrix).split(_PANELS_AT_ONCE)
        for part, *own in zip(parts, weight.detach().split(rows), biases.split(rows), strict=True):
            part.copy_(self._lines(matrix, *own).unflatten(0, (-1, PANEL)).mT)
        return matrix

    def rows(self, matrix: Matrix, numbers: Tensor) -> Tensor:
        """Read rows of a matrix back, as an embedding does."""
        lines = self._panels(matrix)[numbers // PANEL, :, numbers % PANEL]
        weights, scales = lines[:, : matrix.depth], lines[:, -2:-1].view(torch.float32)
        if not self.is_int8:
            return weights.view(torch.float32)
        return (
            weights.contiguous().view(torch.int8)[:, : matrix.inputs]
            * scales
            * self.factors(matrix)
        )

    def factors(self, matrix: Matrix) -> Tensor:
        """Return the factors that scale a matrix's inputs. Only an int8 matrix has them."""
        end = matrix.start + self._panels(matrix).numel()
        return torch.from_numpy(self.values[end : end + matrix.inputs])

    def row_by_row(self, matrix: Matrix) -> Floats:
        """Copy a matrix into the form that `multiply_row` reads, in the same precision."""
        return self._panels(matrix).mT.flatten(0, 1).contiguous().numpy().view(np.float32)

    def _depth(self, inputs: int) -> int:
        return -(-inputs // 4) if self.is_int8 else inputs

    def _size(self, outputs: int, inputs: int) -> int:
        return padded(outputs) * (self._depth(inputs) + EXTRA_LINES) + self.is_int8 * padded(inputs)

    def _panels(self, matrix: Matrix) -> Tensor:
        """Return a matrix's panels as integers, since copying floats may change a NaN's bits."""
        shape = matrix.panels, matrix.depth + EXTRA_LINES, PANEL
        own = self.values[matrix.start : matrix.start + np.prod(shape)]
        return torch.from_numpy(own.view(np.int32)).view(shape)

    def _lines(self, matrix: Matrix, weight: Tensor, bias: Tensor) -> Tensor:
        """Return each output's column of a panel, as [padded outputs, depth + extra lines]."""
        weight = weight.float().contiguous()
        scales = shifts = weight.new_zeros(len(weight), 1)
        if self.is_int8:
            weight = weight / self.factors(matrix)
            scales = weight.abs().amax(1, keepdim=True).clamp_min_(1e-8) / 127
            weight = F.pad((weight / scales).round_().to(torch.int8), (0, -weight.size(1) % 4))
            shifts = (INPUT_LEVELS + 1) * weight.sum(1, keepdim=True, dtype=torch.int32)
        parts = (each.view(torch.int32) for each in (weight, bias.float()[:, None], scales, shifts))
        return F.pad(torch.cat(list(parts), dim=1), (0, 0, 0, -len(weight) % PANEL))


def room_to_quantise(inputs: int) -> int:
    """Return how many floats a quantised row needs for its scale and its bytes."""
    return LANES + padded(inputs) // 4


@kernel
def _end_of_panels(matrix: Matrix) -> int:
    """Return the offset after a matrix's panels, where an int8 matrix's input factors start."""
    return matrix.start + matrix.panels * (matrix.depth + EXTRA_LINES) * PANEL


@kernel
def _quantise(weights: Floats, matrix: Matrix, work: Floats, x: int, out: int) -> None:
    inputs, factors = matrix.inputs, _end_of_panels(matrix)
    largest = total = splat(0.0)
    for i in range(0, inputs, LANES):
        values = load(work, x + i, inputs - i) * load(weights, factors + i, inputs - i)
        largest, total = maximum(largest, absolute(values)), total + values
    scale = max(largest_of(largest), np.float32(1e-20)) / np.float32(INPUT_LEVELS)
    work[out - 1] = scale + 0 * sum_of(total)  # A NaN in the row makes the results NaN.
    for i in range(0, inputs, LANES):
        values = load(work, x + i, inputs - i) * load(weights, factors + i, inputs - i)
        levels = values * (np.float32(1) / scale)
        store_bytes(work, out + i // 4, levels + (INPUT_LEVELS + 1.5))


@kernel
def multiply(
    weights: Floats,
    matrix: Matrix,
    work: Floats,
    stride: int,
    rows: int,
    x: int,
    spare: int,
    out: int,
    out_stride: int,
    mode: int,
    board: Board,
) -> None:
    """Multiply the rows at `work[x]` into `work[out]`. int8 quantises them into `work[spare]`."""
    if matrix.is_int8:
        for row in range(rows):
            _quantise(weights, matrix, work, x + row * stride, spare + LANES + row * stride)
        x = spare + LANES
    tasks = matrix.panels * -(-rows // _ROWS_AT_ONCE)
    job = (board[POSTED], *matrix[:], stride, rows, x, out, out_stride, mode)
    for i in range(len(job)):
        board[JOB + i] = job[i]
    if board[IS_OPEN] and tasks * matrix.depth * PANEL >= _LEAST_TO_SHARE:
        team.add(board, POSTED, tasks)
        while team.read(board, DONE) < board[POSTED]:
            take_a_task(weights, work, board)
    else:
        for task in range(tasks):
            _do_task(weights, work, board, task)


@kernel
def take_a_task(weights: Floats, work: Floats, board: Board) -> None:
    ticket = team.read(board, CLAIMED)
    if ticket < team.read(board, POSTED) and team.step_from(board, CLAIMED, ticket):
        _do_task(weights, work, board, ticket - board[JOB])
        team.add(board, DONE, 1)


@kernel
def _do_task(weights: Floats, work: Floats, board: Board, task: int) -> None:
    """Multiply one block of rows by one panel, for the job that is on the board."""
    start, _, depth, panels, is_int8, stride, rows, x, out, out_stride, mode = board[
        JOB + 1 : JOB + 12
    ]
    first, panel = task // panels * _ROWS_AT_ONCE, task % panels
    start += panel * (depth + EXTRA_LINES) * PANEL
    x, out = x + first * stride, out + first * out_stride + panel * PANEL
    rows = min(rows - first, _ROWS_AT_ONCE)
    multiply_panel(weights, start, depth, is_int8, work, x, stride, out, out_stride, rows, mode)


@kernel
def multiply_row(
    rows: Floats, weights: Floats, like: Matrix, number: int, work: Floats, x: int
) -> float:
    """Compute one output alone. `rows` has the inputs, precision and factors of `like`."""
    if not 0 <= number < len(rows):
        raise IndexError("A shortlist's piece is out of range.")
    first, products = number * rows.shape[1], splat(0.0)
    for i in range(0, like.inputs, LANES):
        left = like.inputs - i
        if like.is_int8:
            row = load_bytes(rows, first + i // 4) * load(weights, _end_of_panels(like) + i, left)
        else:
            row = load(rows, first + i, left)
        products = products + row * load(work, x + i, left)
    scale = rows[number, like.depth + 1] if like.is_int8 else np.float32(1)
    return sum_of(products) * scale + rows[number, like.depth]


@kernel
def read_row(weights: Floats, matrix: Matrix, number: int, work: Floats, out: int) -> None:
    """Copy one row of a packed embedding matrix to `work[out]`."""
    first = matrix.start + number // PANEL * (matrix.depth + EXTRA_LINES) * PANEL + number % PANEL
    if matrix.is_int8:
        scale, levels = weights[first + (matrix.depth + 1) * PANEL], weights.view(np.int8)
        for i in range(matrix.inputs):
            work[out + i] = levels[4 * (first + (i >> 2) * PANEL) + (i & 3)]
        for i in range(0, matrix.inputs, LANES):
            left, factors = matrix.inputs - i, _end_of_panels(matrix) + i
            row = load(work, out + i, left) * scale * load(weights, factors, left)
            store(work, out + i, left, row)
    else:
        for i in range(matrix.inputs):
            work[out + i] = weights[first + i * PANEL]
