"""Multiply matrices for training, in float32 or bf16. Operands and results are stored as float32.

Each thread takes a rectangle of the result, and copies the operands for it a block at a time. That
copy also rounds them to bf16, so there are no casts. No sum depends on the number of threads.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from nmt.kernels.cpu.blocks import (
    NO_VIEW,
    View,
    block_product,
    moved,
    room_for,
    transpose,
    transposed,
    view_of,
)
from nmt.kernels.cpu.openmp import Team, on_each_thread, share_of, team_for
from nmt.kernels.cpu.packed_linear import Floats
from nmt.kernels.cpu.vectors import LANES, bf16_pairs, even_lanes, load, odd_lanes, splat, store
from nmt.kernels.jit import FEATURES, EntryPoint, jit, kernel

# Only AMD's processors have SSE4a. On them PyTorch's float32 products leave AVX-512 unused.
# On other processors PyTorch may use units that these kernels do not, such as Intel's AMX.
BEATS_PYTORCH = {"sse4a", "avx512f", "avx512bf16"} <= FEATURES

_HEIGHT, _PANEL = 6, 64 if "avx512f" in FEATURES else LANES
_ROWS, _LINES = 528, 128  # A block of the left operand has this size, and stays in the L2 cache.
_STRIDE = _LINES + LANES  # With a power-of-two stride, rows would compete for the cache.
_ROOM = (_ROWS + 2 * _PANEL) * _STRIDE
_in_float32, _in_bf16 = (block_product(_HEIGHT, _PANEL, is_bf16) for is_bf16 in (False, True))


class _Job(NamedTuple):
    left: View
    right: View
    added: View
    out: View
    rows: int
    depth: int
    columns: int
    is_bf16: bool
    room: Floats


def matmul(
    left: Tensor,
    right: Tensor,
    added: Tensor | None = None,
    out: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Compute left @ right + added, with both factors rounded to `dtype`. `added` may be `out`."""
    out = left.new_empty(left.size(0), right.size(1)) if out is None else out
    (rows, depth), (_, columns) = left.shape, right.shape
    if dtype not in (torch.float32, torch.bfloat16):
        raise ValueError(f"The kernel cannot multiply in {dtype}.")
    if right.size(0) != depth or out.shape != (rows, columns) or not out.is_contiguous():
        raise ValueError(f"{left.shape} times {right.shape} cannot be written to {out.shape}.")
    if added is None:
        addend = NO_VIEW
    elif added.shape == (columns,):
        addend = View(view_of(added.numpy()[None]).values, 0, 0, 1)
    elif added.shape == out.shape and added.is_contiguous():
        addend = view_of(added.numpy())
    else:
        raise ValueError(f"{added.shape} values cannot be added to {out.shape}.")
    views = view_of(left.numpy()), view_of(right.numpy()), addend, view_of(out.numpy())
    team, is_bf16 = team_for(rows * columns * depth // 64), dtype == torch.bfloat16
    run_matmul(team, _Job(*views, rows, depth, columns, is_bf16, room_for(team.threads * _ROOM)))
    return out


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Compute `F.linear` for `x` [rows, inputs], with gradients."""
    return _Linear.apply(x, weight, bias, dtype)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        ctx.dtype = dtype
        ctx.save_for_backward(x, weight)
        return matmul(x, weight.T, bias, dtype=dtype)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        d_weight = matmul(d_out.T, x, dtype=ctx.dtype) if for_weight else None
        d_x = matmul(d_out, weight, dtype=ctx.dtype) if for_x else None
        return d_x, d_weight, d_out.sum(0) if for_bias else None, None


@kernel
def _copy_rows(source: View, rows: int, depth: int, is_bf16: bool, out: View) -> None:
    """Copy a block whose rows run along the summed dimension. In bf16, pack adjacent columns."""
    for row in range(rows):
        first, to = source.start + row * source.stride, out.start + row * out.stride
        for k in range(0, depth, LANES << is_bf16):
            low = load(source.values, first + k, depth - k)
            if is_bf16:
                left = depth - k - LANES
                high = load(source.values, first + k + LANES, left) if left > 0 else splat(0.0)
                low = bf16_pairs(even_lanes(low, high), odd_lanes(low, high))
            store(out.values, to + (k >> is_bf16), LANES, low)


@kernel
def _copy_lines(source: View, depth: int, columns: int, is_bf16: bool, out: View) -> None:
    """Copy a block whose columns run along the summed dimension. In bf16, pack adjacent rows."""
    for k in range(0, depth, 1 << is_bf16):
        first, to = source.start + k * source.stride, out.start + (k >> is_bf16) * out.stride
        for j in range(0, columns, LANES):
            low = load(source.values, first + j, columns - j)
            if is_bf16:
                below = first + source.stride + j
                high = load(source.values, below, columns - j) if k + 1 < depth else splat(0.0)
                low = bf16_pairs(low, high)
            store(out.values, to + j, LANES, low)


@kernel
def _grid(rows: int, columns: int, parts: int) -> int:
    """Choose how many threads divide the rows, so that the threads copy as little as possible."""
    best, panels = parts, -(-columns // _PANEL)
    least = rows // parts + panels * _PANEL
    for down in range(parts - 1, 0, -1):
        copied = rows // down + -(-panels * down // parts) * _PANEL
        if parts % down == 0 and panels * down >= parts and copied < least:
            best, least = down, copied
    return best


@on_each_thread
def _multiply(job: _Job, part: int, parts: int) -> None:
    down = _grid(job.rows, job.columns, parts)
    top, bottom = share_of(job.rows, _HEIGHT, part % down, down)
    first, end = share_of(job.columns, _PANEL, part // down, parts // down)
    panel = View(job.room, part * _ROOM, _PANEL, 1)
    spare = View(job.room, panel.start + _PANEL * _STRIDE, _STRIDE, 1)
    is_bf16, own = job.is_bf16, spare.start + _PANEL * _STRIDE
    for i in range(top, bottom, _ROWS):
        rows = min(bottom - i, _ROWS)
        for k in range(0, job.depth, _LINES << is_bf16):
            depth = min(job.depth - k, _LINES << is_bf16)
            lines, left = (depth + is_bf16) >> is_bf16, moved(job.left, i, k)
            if left.step == 1:
                x = View(job.room, own, _STRIDE, 1)
                _copy_rows(left, rows, depth, is_bf16, x)
            else:
                x = View(job.room, own, 1, _ROWS)
                _copy_lines(transposed(left), depth, rows, is_bf16, transposed(x))
            for j in range(first, end, _PANEL):
                columns, right = min(end - j, _PANEL), moved(job.right, k, j)
                if right.step == 1:
                    _copy_lines(right, depth, columns, is_bf16, panel)
                else:
                    _copy_rows(transposed(right), columns, depth, is_bf16, spare)
                    transpose(spare, columns, lines, panel)
                out = moved(job.out, i, j)
                added = out if k else moved(job.added, i, j)
                if is_bf16:
                    _in_bf16(x, panel, added, out, rows, lines, columns)
                else:
                    _in_float32(x, panel, added, out, rows, lines, columns)


@EntryPoint
@jit
def run_matmul(team: Team, job: _Job) -> None:
    _multiply(team, job)
