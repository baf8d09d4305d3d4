"""Multiply and transpose blocks of matrices. These are training's innermost loops, in LLVM IR.

Unlike decoding's weights, no operand is used often enough to be packed ahead. So a matrix is read
where it lies, through a `View`, and only one panel of the right-hand operand is copied at a time.
"""

import functools
import itertools
import threading
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nmt.kernels.cpu.packed_linear import Floats, aligned_floats
from nmt.kernels.cpu.vectors import (
    FLOATS,
    INTS,
    LANES,
    LONG,
    UPPER_HALF,
    address,
    broadcast,
    call,
    prefetch_line,
    read_lanes,
    write_lanes,
)
from nmt.kernels.jit import FEATURES, kernel

NOTHING = np.zeros(0, np.float32)  # This empty array stands for an operand that is left out.


class View(NamedTuple):
    """A view is a matrix whose element (i, j) is `values[start + i * stride + j * step]`."""

    values: Floats
    start: int
    stride: int
    step: int


NO_VIEW = View(NOTHING, 0, 0, 0)
_PER_THREAD = threading.local()


def view_of(matrix: Floats) -> View:
    """Return a view of a matrix, which is copied unless it is contiguous by rows or by columns."""
    if matrix.dtype != np.float32 or not matrix.size:
        raise ValueError(f"A kernel cannot take {matrix.shape} values of {matrix.dtype}.")
    rows, columns = matrix.shape
    if matrix.flags.fnc:
        return View(matrix.ravel("F"), 0, 1, rows)
    return View(matrix.ravel(), 0, columns, 1)


def room_for(count: int) -> Floats:
    """Lend this thread's scratch space, which stays in the cache from one kernel to the next."""
    if len(getattr(_PER_THREAD, "room", NOTHING)) < count:
        _PER_THREAD.room = aligned_floats(count)
    return _PER_THREAD.room[:count]


@kernel
def moved(view: View, rows: int, columns: int) -> View:
    start = view.start + rows * view.stride + columns * view.step
    return View(view.values, start, view.stride, view.step)


@kernel
def transposed(view: View) -> View:
    return View(view.values, view.start, view.step, view.stride)


class _Block:
    """A block gives the addresses in a view's first rows and columns, after a bounds check."""

    def __init__(self, context: Any, b: Any, kind: Any, view: Any, rows: Any, columns: Any) -> None:
        values, start, self.stride, self.step = cgutils.unpack_tuple(b, view)
        self.b, self.last_row = b, b.sub(rows, LONG(1))
        last = b.add(b.mul(self.last_row, self.stride), b.mul(b.sub(columns, LONG(1)), self.step))
        self.first = address(context, b, kind[0], values, start, b.add(last, LONG(1)))

    def at(self, row: Any, column: int = 0) -> Any:
        """Return an element's address, with `row` clamped to the last. `column` needs step 1."""
        b = self.b
        row = b.select(b.icmp_signed("<", row, self.last_row), row, self.last_row)
        return b.gep(self.first, [b.add(b.mul(row, self.stride), LONG(column))])


def block_product(height: int, width: int, is_bf16: bool = False) -> Any:
    """Make the loop that keeps `height` rows of `width` sums in registers.

    The loop writes x [rows, lines] times panel [lines, width], plus `added` unless it is empty, to
    out [rows, columns]. `added` may be `out`. In bf16 a value of x or the panel holds two inputs.
    """

    @intrinsic
    def product(
        _: Any, x: Any, panel: Any, added: Any, out: Any, rows: Any, lines: Any, columns: Any
    ) -> Any:
        lower = functools.partial(_lower_product, height, width, is_bf16)
        return types.void(x, panel, added, out, *[types.int64] * 3), lower

    return product


def _lower_product(
    height: int, width: int, is_bf16: bool, context: Any, b: Any, signature: Any, values: Any
) -> None:
    *views, rows, lines, columns = values
    block = functools.partial(_Block, context, b, signature.args[0])
    x, panel = block(views[0], rows, lines), block(views[1], lines, LONG(width))
    out, firsts = block(views[3], rows, columns), range(0, width, LANES)
    added_values = context.make_array(signature.args[0][0])(
        context, b, b.extract_value(views[2], 0)
    )
    cells = list(itertools.product(range(height), firsts))
    left = {column: b.sub(columns, LONG(column)) for column in firsts}
    with cgutils.for_range_slice(b, LONG(0), rows, LONG(height)) as (top, _):
        numbers = [b.add(top, LONG(row)) for row in range(height)]
        xs = [x.at(number) for number in numbers]
        places = {(row, column): out.at(numbers[row], column) for row, column in cells}
        sums = {cell: cgutils.alloca_once_value(b, FLOATS(None)) for cell in cells}
        for place in places.values() if width > LANES else ():
            prefetch_line(b, place)
        with cgutils.for_range(b, lines) as loop:
            line = b.gep(panel.first, [b.mul(loop.index, panel.stride)])
            ws = {c: read_lanes(b, b.gep(line, [LONG(c)]), LONG(LANES)) for c in firsts}
            # Empty assembly hides this offset, or LLVM would keep and spill one for each row.
            offset = b.mul(loop.index, x.step)
            offset = b.asm(ir.FunctionType(LONG, [LONG]), "", "=r,0", [offset], side_effect=False)
            for row, own in enumerate(xs):
                value = broadcast(b, b.load(b.gep(own, [offset])))
                for column, w in ws.items():
                    total = sums[row, column]
                    b.store(_add_products(b, b.load(total), value, w, is_bf16), total)
        with b.if_then(cgutils.is_true(b, added_values.nitems)):
            added = block(views[2], rows, columns)
            for (row, column), total in sums.items():
                before = read_lanes(b, added.at(numbers[row], column), left[column])
                b.store(b.fadd(b.load(total), before), total)
        for (row, column), total in sums.items():
            write_lanes(b, places[row, column], left[column], b.load(total))


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Prefetch the cache line of `array[start]`, which is harmless even beyond the array's end."""

    def lower(context: Any, b: Any, _signature: Any, values: Any) -> None:
        prefetch_line(b, b.gep(context.make_array(array)(context, b, values[0]).data, [values[1]]))

    return types.void(array, types.int64), lower


class _BFloat(ir.Type):
    """This is LLVM's bfloat type, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat(), 2 * LANES)


def _add_products(b: Any, sums: Any, x: Any, w: Any, is_bf16: bool) -> Any:
    if not is_bf16:
        return call(b, "llvm.fmuladd.v16f32", FLOATS, x, w, sums)
    if "avx512bf16" in FEATURES:
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return call(b, name, FLOATS, sums, b.bitcast(w, _PAIRS), b.bitcast(x, _PAIRS))
    for widen, operand in ((b.and_, INTS(UPPER_HALF)), (b.shl, INTS(16))):
        own, other = (b.bitcast(widen(b.bitcast(each, INTS), operand), FLOATS) for each in (x, w))
        sums = _add_products(b, sums, own, other, is_bf16=False)
    return sums


@intrinsic
def _transpose_square(_: Any, source: Any, rows: Any, columns: Any, out: Any) -> Any:
    def lower(context: Any, b: Any, signature: Any, values: Any) -> None:
        view, rows, columns, target = values
        source = _Block(context, b, signature.args[0], view, rows, columns)
        out = _Block(context, b, signature.args[0], target, LONG(LANES), LONG(LANES))
        vectors = [read_lanes(b, source.at(LONG(row)), columns) for row in range(LANES)]
        half = LANES // 2
        zips = [[n // 2 + n % 2 * LANES + first for n in range(LANES)] for first in (0, half)]
        for _ in range(4):  # Four perfect shuffles swap each element's row and column.
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [b.shuffle_vector(x, y, INTS(order)) for x, y in pairs for order in zips]
        for row, vector in enumerate(vectors):
            write_lanes(b, out.at(LONG(row)), LONG(LANES), vector)

    return types.void(source, types.int64, types.int64, out), lower


@kernel
def transpose(source: View, rows: int, columns: int, out: View) -> None:
    """Transpose `source` into `out`, which needs room for whole squares of 16. Both have step 1."""
    for i in range(0, rows, LANES):
        for j in range(0, columns, LANES):
            height, width = min(rows - i, LANES), min(columns - j, LANES)
            _transpose_square(moved(source, i, j), height, width, moved(out, j, i))
