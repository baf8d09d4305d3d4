"""Training's matrix products. Operands and results are float32, whatever the products' type.

Each thread takes a rectangle of the result, and copies the operands for it a block at a time. That
copy also rounds them to bf16, so there are no casts. No sum depends on the number of threads.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from nmt.kernels.cpu.blocks import (
    FEATURES,
    NOTHING,
    View,
    block_product,
    moved,
    transpose,
    transposed,
    view_of,
)
from nmt.kernels.cpu.openmp import Team, on_each_thread, share_of, team_for, threaded_jit
from nmt.kernels.cpu.products import Floats
from nmt.kernels.cpu.vectors import LANES, bf16_pairs, even_lanes, load, odd_lanes, splat, store
from nmt.kernels.jit import EntryPoint, jit

# Only AMD's processors have SSE4a. On them PyTorch's float32 products leave AVX-512 unused.
# Elsewhere it may have units that these products lack, such as Intel's AMX.
BEATS_PYTORCH = {"sse4a", "avx512f", "avx512bf16"} <= FEATURES

_HEIGHT, _PANEL = 6, 64 if "avx512f" in FEATURES else LANES
_ROWS, _LINES = 528, 128  # A block of the left operand has this size, and stays in the L2 cache.
_STRIDE = _LINES + LANES  # With a power of two, a block's rows would compete for the cache.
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
    (rows, depth), columns = left.shape, right.size(1)
    out = left.new_empty(rows, columns) if out is None else out
    if dtype not in (torch.float32, torch.bfloat16):
        raise ValueError(f"The kernel cannot multiply in {dtype}.")
    if len(right) != depth or out.shape != (rows, columns) or not out.is_contiguous():
        raise ValueError(f"{left.shape} times {right.shape} cannot be written to {out.shape}.")
    left, right = (each if 1 in each.stride() else each.contiguous() for each in (left, right))
    addend = View(NOTHING, 0, 0, 0)
    if added is not None:
        addend = view_of(added.contiguous().view(-1, columns).expand(rows, columns))
    team = team_for(rows * columns * depth // 64)
    room = out.new_empty(team.threads * _ROOM).numpy()
    views = view_of(left), view_of(right), addend, view_of(out)
    run_matmul(team, _Job(*views, rows, depth, columns, dtype == torch.bfloat16, room))
    return out


@threaded_jit
def _copy_rows(source: View, rows: int, depth: int, is_bf16: bool, out: View) -> None:
    """The inputs of a sum lie side by side, in a row of `source`."""
    for row in range(rows):
        first, to = source.start + row * source.stride, out.start + row * out.stride
        for k in range(0, depth, LANES << is_bf16):
            low = load(source.values, first + k, depth - k)
            if is_bf16:
                left = depth - k - LANES
                high = load(source.values, first + k + LANES, left) if left > 0 else splat(0.0)
                low = bf16_pairs(even_lanes(low, high), odd_lanes(low, high))
            store(out.values, to + (k >> is_bf16), LANES, low)


@threaded_jit
def _copy_lines(source: View, depth: int, columns: int, is_bf16: bool, out: View) -> None:
    """The inputs of a sum lie below each other, in a column of `source`."""
    for k in range(0, depth, 1 << is_bf16):
        first, to = source.start + k * source.stride, out.start + (k >> is_bf16) * out.stride
        for j in range(0, columns, LANES):
            low = load(source.values, first + j, columns - j)
            if is_bf16:
                below = first + source.stride + j
                high = load(source.values, below, columns - j) if k + 1 < depth else splat(0.0)
                low = bf16_pairs(low, high)
            store(out.values, to + j, LANES, low)


@threaded_jit
def _grid(rows: int, columns: int, parts: int) -> int:
    """Cut the rows into so many parts, and the columns into the rest, that least is copied."""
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
