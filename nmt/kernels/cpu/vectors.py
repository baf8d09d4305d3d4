"""Give Numba a vector of 16 floats, which LLVM maps to the registers of any processor.

Arrays are addressed as if they were flat. Only this file, `tiles.py` and `blocks.py` form addresses
in arrays of floats, and they check them when NUMBA_BOUNDSCHECK is set.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nmt.kernels.jit import jit

LANES = 16
FLOAT, INT, BYTE, LONG = ir.FloatType(), ir.IntType(32), ir.IntType(8), ir.IntType(64)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)
Vector = Any  # Vectors exist only in compiled code.


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR = _VectorType()
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    """Call one of LLVM's intrinsics."""
    kind = ir.FunctionType(result, [each.type for each in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, **flags)


def broadcast(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, INT(0))
    return builder.shuffle_vector(single, single, INTS(None))


def address(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: Any) -> Any:
    """Return a pointer to `count` elements of an array, from `start` on."""
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for index in (start, builder.add(start, builder.sub(count, LONG(1)))):
            cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.gep(fields.data, [start])


def prefetch_line(builder: Any, place: Any) -> None:
    """Prefetch a cache line, which is harmless even beyond an array's end."""
    place = builder.bitcast(place, BYTE.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), place, INT(0), INT(3), INT(1))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _VECTOR:
        return value
    return broadcast(builder, context.cast(builder, value, kind, types.float32))


def _lowering(build: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_as_vector(context, builder, *each) for each in pairs))

    return lower


def _arithmetic(symbol: Any, instruction: str) -> None:
    """Define an operator for a vector and either a vector or a number."""
    type_callable(symbol)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    lower = _lowering(lambda b, x, y: getattr(b, instruction)(x, y, flags=["contract"]))
    for kinds in [(_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR)]:
        lower_builtin(symbol, *kinds)(lower)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")


def _unary(build: Callable[..., Any], result: Any = _VECTOR) -> Any:
    return intrinsic(lambda _, x: (result(x), _lowering(build)))


def _binary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, x, y: (_VECTOR(x, y), _lowering(build)))


def larger(builder: Any, x: Any, y: Any) -> Any:
    """Return the larger value in each lane. A NaN in `x` is passed on."""
    return builder.select(builder.fcmp_ordered("<", x, y), y, x)


def _power_of_two(builder: Any, whole: Any) -> Any:
    exponent = builder.add(builder.fptosi(whole, INTS), INTS(127))
    return builder.bitcast(builder.shl(exponent, INTS(23)), FLOATS)


def _sum(builder: Any, x: Any) -> Any:
    name = "llvm.vector.reduce.fadd.v16f32"
    return call(builder, name, FLOAT, FLOAT(-0.0), x, fastmath=["reassoc"])


def _largest(builder: Any, x: Any) -> Any:
    while (half := x.type.count // 2) > 0:
        x = larger(builder, *(lanes(builder, x, range(n, n + half)) for n in (0, half)))
    return builder.extract_element(x, INT(0))


def _sums_of_four(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def added_in_pairs(x: Any, y: Any, span: int) -> Any:
        """Add lanes that are `span` apart, and interleave the sums of `x` with those of `y`."""
        own = [n + LANES * bool(n & span) for n in range(LANES)]
        return builder.fadd(*(lanes(builder, x, [n ^ s for n in own], y) for s in (0, span)))

    halves = added_in_pairs(a, b, 1), added_in_pairs(c, d, 1)
    return _over_quarters(builder, added_in_pairs(*halves, 2), builder.fadd)


def _over_quarters(builder: Any, x: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for span in (4, 8):
        x = combine(x, lanes(builder, x, [n ^ span for n in range(LANES)]))
    return x


def _any_at_least(builder: Any, x: Any, y: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">=", x, y), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def lanes(builder: Any, x: Any, chosen: Sequence[int], second: Any = None) -> Any:
    """Pick lanes of a vector, or of two that are set end to end."""
    return builder.shuffle_vector(x, second or x, ir.VectorType(INT, len(chosen))(list(chosen)))


def _as_bf16_pairs(builder: Any, low: Any, high: Any) -> Any:
    """Round two vectors to the nearest bf16, with ties to even, and pack a pair into each lane."""
    halves = []
    for each in (low, high):
        # Rounding would turn some NaNs into zero, so each NaN first becomes the canonical one.
        each = builder.select(builder.fcmp_unordered("uno", each, each), FLOATS(math.nan), each)
        bits = builder.bitcast(each, INTS)
        is_odd = builder.and_(builder.lshr(bits, INTS(16)), INTS(1))
        halves.append(builder.add(builder.add(bits, INTS(0x7FFF)), is_odd))
    both = builder.or_(builder.lshr(halves[0], INTS(16)), builder.and_(halves[1], INTS(UPPER_HALF)))
    return builder.bitcast(both, FLOATS)


splat = _unary(lambda _, x: x)
absolute = _unary(lambda b, x: call(b, "llvm.fabs.v16f32", FLOATS, x))
rounded = _unary(lambda b, x: call(b, "llvm.rint.v16f32", FLOATS, x))
power_of_two = _unary(_power_of_two)
sum_of = _unary(_sum, types.float32)
largest_of = _unary(_largest, types.float32)
maximum = _binary(larger)
minimum = _binary(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), y, x))
bf16_pairs = _binary(_as_bf16_pairs)
even_lanes = _binary(lambda b, x, y: lanes(b, x, range(0, 2 * LANES, 2), y))
odd_lanes = _binary(lambda b, x, y: lanes(b, x, range(1, 2 * LANES, 2), y))
# In the result, a lane holds 1 if its index is at least the argument, and 0 otherwise.
ones_from = _unary(
    lambda b, x: b.uitofp(b.fcmp_ordered(">=", FLOATS(list(map(float, range(LANES)))), x), FLOATS)
)
any_at_least = intrinsic(lambda _, x, y: (types.boolean(x, y), _lowering(_any_at_least)))
# These sums treat a vector as four quarters of four lanes, and repeat the result in each quarter.
sums_of_four = intrinsic(lambda _, a, b, c, d: (_VECTOR(a, b, c, d), _lowering(_sums_of_four)))
sum_of_quarters = _unary(lambda b, x: _over_quarters(b, x, b.fadd))


def _on_bits(instruction: str) -> Any:
    def lower(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits, operand = builder.bitcast(values[0], INTS), builder.trunc(values[1], INT)
        result = getattr(builder, instruction)(bits, broadcast(builder, operand))
        return builder.bitcast(result, FLOATS)

    return intrinsic(lambda _, x, number: (_VECTOR(_VECTOR, types.int64), lower))


# To unpack `bf16_pairs`, shift left by 16 bits for the first vector, and mask for the second.
UPPER_HALF = -1 << 16
masked, shifted = _on_bits("and_"), _on_bits("shl")


@intrinsic
def is_drawn(_: Any, seed: Any, first: Any, chance: Any) -> Any:
    """Set each lane to 1 with this chance, or else 0, by a hash of `seed` and `first` + lane."""

    def lower(_context: Any, b: Any, _signature: Any, values: Any) -> Any:
        seed, first, chance = values
        low, high, first = (
            broadcast(b, b.trunc(each, INT)) for each in (seed, b.lshr(seed, LONG(32)), first)
        )
        # These are the rounds of MurmurHash3's finaliser, with half of the seed before each.
        x = b.add(first, INTS(list(range(LANES))))
        for key, shift, factor in ((low, 16, 0x85EBCA6B), (high, 13, 0xC2B2AE35)):
            x = b.add(x, key)
            x = b.mul(b.xor(x, b.lshr(x, INTS(shift))), INTS(factor - (1 << 32)))
        uniform = b.fmul(b.sitofp(b.lshr(x, INTS(8)), FLOATS), FLOATS(2.0**-24))
        return b.uitofp(b.fcmp_ordered("<", uniform, broadcast(b, chance)), FLOATS)

    return _VECTOR(types.int64, types.int64, types.float32), lower


def _mask(builder: Any, left: Any) -> Any:
    limit = broadcast(builder, builder.trunc(left, INT))
    return builder.icmp_signed("<", INTS(list(range(LANES))), limit)


def read_lanes(builder: Any, place: Any, left: Any) -> Any:
    place = builder.bitcast(place, FLOATS.as_pointer())
    result = cgutils.alloca_once(builder, FLOATS)
    is_whole = builder.icmp_signed(">=", left, LONG(LANES))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(place, align=4), result)
        with part:
            name, mask = "llvm.masked.load.v16f32.p0", _mask(builder, left)
            builder.store(call(builder, name, FLOATS, place, INT(4), mask, FLOATS(None)), result)
    return builder.load(result)


def write_lanes(builder: Any, place: Any, left: Any, vector: Any) -> None:
    place = builder.bitcast(place, FLOATS.as_pointer())
    is_whole = builder.icmp_signed(">=", left, LONG(LANES))
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(vector, place, align=4)
        with part:
            name, mask = "llvm.masked.store.v16f32.p0", _mask(builder, left)
            call(builder, name, ir.VoidType(), vector, place, INT(4), mask)


def _place(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array, start, left = values[:3]
    count = builder.select(builder.icmp_signed(">=", left, LONG(LANES)), LONG(LANES), left)
    return address(context, builder, signature.args[0], array, start, count)


def is_flat(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, start: Any, left: Any) -> Any:
    """Read a vector. If fewer than 16 values are `left`, the other lanes are zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return read_lanes(builder, _place(context, builder, signature, values), values[2])

    return (_VECTOR(array, types.int64, types.int64), lower) if is_flat(array) else None


@intrinsic
def store(_: Any, array: Any, start: Any, left: Any, vector: Any) -> Any:
    """Write a vector, or its first `left` values."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        write_lanes(builder, _place(context, builder, signature, values), *values[2:])

    return (types.void(array, types.int64, types.int64, _VECTOR), lower) if is_flat(array) else None


@intrinsic
def load_bytes(_: Any, array: Any, start: Any) -> Any:
    """Read 16 signed bytes from the space of four floats, and convert them to a vector."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = address(context, builder, array, values[0], values[1], LONG(LANES // 4))
        place = builder.bitcast(place, ir.VectorType(BYTE, LANES).as_pointer())
        return builder.sitofp(builder.load(place, align=4), FLOATS)

    return (_VECTOR(array, types.int64), lower) if is_flat(array) else None


@intrinsic
def store_bytes(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write the lanes' integer parts, from 0 to 255, as bytes into the space of four floats."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = address(context, builder, array, values[0], values[1], LONG(LANES // 4))
        packed = builder.trunc(builder.fptosi(values[2], INTS), ir.VectorType(BYTE, LANES))
        builder.store(packed, builder.bitcast(place, packed.type.as_pointer()), align=4)

    return (types.void(array, types.int64, _VECTOR), lower) if is_flat(array) else None


# The polynomial interpolates 2^f at the Chebyshev points of [-0.5, 0.5], to 1 part in 10 million.
_C0, _C1, _C2, _C3, _C4, _C5 = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5])
    .convert(kind=np.polynomial.Polynomial)
    .coef
)


@jit
def exp(x: Vector) -> Vector:
    """Return e^x for x <= 80. Values below -60 count as -60, since subnormal numbers are slow."""
    x = maximum(x, -60.0) * 1.4426950408889634
    whole = rounded(x)
    f = x - whole
    return (_C0 + f * (_C1 + f * (_C2 + f * (_C3 + f * (_C4 + f * _C5))))) * power_of_two(whole)
