"""Multiply a few rows by one panel of weights. This is a product's innermost loop, in LLVM IR.

A panel holds 64 output columns. It has a line of 64 weights for each input, or in int8 a line of
64 groups for each four inputs. Three more lines follow: the biases, the columns' scales, and what
the inputs' offset adds to each sum. A row's result never depends on the rows beside it.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nmt.kernels.cpu.vectors import (
    BYTE,
    FLOATS,
    INT,
    INTS,
    LANES,
    LONG,
    address,
    broadcast,
    call,
    is_flat,
    lanes,
    larger,
    prefetch_line,
)
from nmt.kernels.jit import FEATURES

PANEL, EXTRA_LINES = 64, 3
STORE, RELU, ADD = range(3)  # A result is stored as it is, stored after ReLU, or added to `out`.

_HAS_VNNI = bool(FEATURES & {"avx512vnni", "avxvnni"})
# An int8 input is a level from -N to N, stored with an offset of N + 1. Without VNNI it has 7 bits,
# since AVX2's sums of two products would saturate, and Arm takes only signed bytes.
INPUT_LEVELS = 127 if _HAS_VNNI else 63
# This many vectors of sums fit into the registers, beside their operands.
_SUMS = 24 if "avx512f" in FEATURES else 6
_HEIGHTS = (6, 4, 2, 1)
_LINES_AHEAD = 16


@intrinsic
def multiply_panel(
    _: Any,
    weights: Any,
    panel: Any,
    depth: Any,
    is_int8: Any,
    work: Any,
    x: Any,
    x_stride: Any,
    out: Any,
    out_stride: Any,
    rows: Any,
    mode: Any,
) -> Any:
    """Multiply `rows` rows, which start at `work[x]`, by the panel at `weights[panel]`.

    The results start at `work[out]`. An int8 row has its scale just before it.
    """
    if not (is_flat(weights) and is_flat(work)):
        return None
    whole = types.int64
    return types.void(weights, *[whole] * 3, work, *[whole] * 6), _lower


def _lower(context: Any, b: Any, signature: Any, values: Any) -> None:
    weights, panel, depth, is_int8, work, x, x_stride, out, out_stride, rows, mode = values

    def in_rows(start: Any, stride: Any, width: Any) -> Any:
        extent = b.add(b.mul(b.sub(rows, LONG(1)), stride), width)
        return address(context, b, signature.args[4], work, start, extent)

    size = b.mul(b.add(depth, LONG(EXTRA_LINES)), LONG(PANEL))
    panel = address(context, b, signature.args[0], weights, panel, size)
    x, out = in_rows(x, x_stride, depth), in_rows(out, out_stride, LONG(PANEL))
    done = cgutils.alloca_once_value(b, LONG(0))
    with b.if_else(cgutils.is_true(b, is_int8)) as branches:
        for branch, in_int8 in zip(branches, (True, False), strict=True):
            with branch:
                for height in _HEIGHTS:
                    with cgutils.for_range(b, b.udiv(b.sub(rows, b.load(done)), LONG(height))):
                        numbers = [b.add(b.load(done), LONG(row)) for row in range(height)]
                        xs = [b.gep(x, [b.mul(n, x_stride)]) for n in numbers]
                        outs = [b.gep(out, [b.mul(n, out_stride)]) for n in numbers]
                        _tile(b, panel, depth, xs, outs, in_int8, mode)
                        b.store(b.add(b.load(done), LONG(height)), done)


def _vector_at(b: Any, place: Any, column: int, kind: Any = FLOATS) -> Any:
    return b.bitcast(b.gep(place, [LONG(column)]), kind.as_pointer())


def _tile(b: Any, panel: Any, depth: Any, xs: Any, outs: Any, is_int8: bool, mode: Any) -> None:
    kind = INTS if is_int8 else FLOATS
    width = LANES * max(n for n in (1, 2, 4) if n * len(xs) <= _SUMS)
    for first in range(0, PANEL, width):
        columns = range(first, first + width, LANES)
        cells = itertools.product(range(len(xs)), columns)
        sums = {cell: cgutils.alloca_once_value(b, kind(None)) for cell in cells}
        with cgutils.for_range(b, depth) as loop:
            line = b.gep(panel, [b.mul(loop.index, LONG(PANEL))])
            ws = {column: b.load(_vector_at(b, line, column, kind), align=4) for column in columns}
            if not first and len(xs) < max(_HEIGHTS):  # With few rows, memory is the bottleneck.
                for column in range(0, PANEL, LANES):
                    prefetch_line(b, b.gep(line, [LONG(_LINES_AHEAD * PANEL + column)]))
            for row, x in enumerate(xs):
                value = broadcast(b, b.bitcast(b.load(b.gep(x, [loop.index])), kind.element))
                for column, w in ws.items():
                    before = b.load(sums[row, column])
                    if is_int8:
                        after = _add_dot_products(b, before, value, w)
                    else:
                        after = call(b, "llvm.fmuladd.v16f32", FLOATS, value, w, before)
                    b.store(after, sums[row, column])

        extra, results = b.gep(panel, [b.mul(depth, LONG(PANEL))]), []
        for (row, column), total in sums.items():
            value, bias = b.load(total), b.load(_vector_at(b, extra, column), align=4)
            if is_int8:
                scale = b.load(_vector_at(b, extra, PANEL + column), align=4)
                shift = b.load(_vector_at(b, extra, 2 * PANEL + column, INTS), align=4)
                value = b.fmul(b.sitofp(b.sub(value, shift), FLOATS), scale)
                value = b.fmul(value, broadcast(b, b.load(b.gep(xs[row], [LONG(-1)]))))
            results.append((b.fadd(value, bias), _vector_at(b, outs[row], column)))
        _write(b, results, mode)


def _write(b: Any, results: Any, mode: Any) -> None:
    floor = b.select(b.icmp_signed("==", mode, LONG(RELU)), FLOATS(0.0), FLOATS(-float("inf")))
    with b.if_else(b.icmp_signed("==", mode, LONG(ADD))) as (adding, storing):
        with adding:
            for value, place in results:
                b.store(b.fadd(value, b.load(place, align=4)), place, align=4)
        with storing:
            for value, place in results:
                b.store(larger(b, value, floor), place, align=4)


def _add_dot_products(b: Any, sums: Any, x: Any, w: Any) -> Any:
    """Add to each lane of `sums` the dot product of that lane's four bytes in `x` and in `w`."""
    if "avx512vnni" in FEATURES:
        return call(b, "llvm.x86.avx512.vpdpbusd.512", INTS, sums, x, w)
    width = 8 if "avx2" in FEATURES else 4  # A register has this many lanes.
    pieces = (range(first, first + width) for first in range(0, LANES, width))
    parts = [_in_one_register(b, *(lanes(b, v, piece) for v in (sums, x, w))) for piece in pieces]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [lanes(b, low, range(2 * low.type.count), high) for low, high in pairs]
    return parts[0]


def _in_one_register(b: Any, sums: Any, x: Any, w: Any) -> Any:
    if "avxvnni" in FEATURES:
        return call(b, "llvm.x86.avx512.vpdpbusd.256", sums.type, sums, x, w)
    count = 4 * sums.type.count
    x, w = (b.bitcast(each, ir.VectorType(BYTE, count)) for each in (x, w))
    if "avx2" in FEATURES:
        pairs = call(b, "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(ir.IntType(16), 16), x, w)
        return b.add(sums, call(b, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, pairs.type(1)))
    if "dotprod" in FEATURES:
        return call(b, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, x, w)
    products = b.mul(*(b.sext(each, ir.VectorType(INT, count)) for each in (x, w)))
    for byte in range(4):
        sums = b.add(sums, lanes(b, products, range(byte, count, 4)))
    return sums
