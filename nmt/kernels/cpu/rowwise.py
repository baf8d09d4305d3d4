"""Apply norms, activations and positions to one row, which is given by its offset in `work`."""

import math

import numpy as np

from nmt.kernels.cpu.packed_linear import Floats
from nmt.kernels.cpu.vectors import (
    LANES,
    Vector,
    absolute,
    exp,
    load,
    maximum,
    minimum,
    splat,
    store,
    sum_of,
)
from nmt.kernels.jit import kernel

ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "swish")


@kernel
def norm(work: Floats, x: int, out: int, width: int, centres: int, values: Floats, at: int) -> None:
    """Apply LayerNorm if `centres`, or else RMSNorm. Gains, biases and epsilon start at `at`."""
    total = squares = splat(0.0)
    if centres:
        for i in range(0, width, LANES):
            total = total + load(work, x + i, width - i)
    mean = sum_of(total) / np.float32(width)
    for i in range(0, width, LANES):
        store(work, out + i, width - i, load(work, x + i, width - i) - mean)
        centred = load(work, out + i, width - i)  # Reloading zeroes the lanes past the end.
        squares = squares + centred * centred
    factor = np.float32(1) / math.sqrt(sum_of(squares) / np.float32(width) + values[at + 2 * width])
    for i in range(0, width, LANES):
        gain, bias = load(values, at + i, width - i), load(values, at + width + i, width - i)
        store(work, out + i, width - i, load(work, out + i, width - i) * factor * gain + bias)


@kernel
def activate(work: Floats, x: int, width: int, kind: int, gate: int) -> None:
    """Apply `ACTIVATIONS[kind]` to a row. If `gate` >= 0, then multiply by the row at `gate`."""
    for i in range(0, width, LANES):
        value = load(work, x + i, width - i)
        if kind == 0:
            value = maximum(value, 0.0)
        elif kind == 1:
            size = absolute(value)
            value = maximum(value, 0.0) - 0.5 * size * _erfc(size * math.sqrt(0.5))
        else:
            # Half of one plus a tanh is a sigmoid.
            cubic = math.sqrt(8 / math.pi) * (value + 0.044715 * value * value * value)
            value = value / (1.0 + exp(minimum(0.0 - (cubic if kind == 2 else value), 80.0)))
        store(
            work, x + i, width - i, value * load(work, gate + i, width - i) if gate >= 0 else value
        )


@kernel
def _erfc(x: Vector) -> Vector:
    """Return erfc(x) for x >= 0 to within 1.5e-7, by formula 7.1.26 of Abramowitz and Stegun."""
    t = 1.0 / (1.0 + 0.3275911 * x)
    series = 0.254829592 + t * (
        -0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))
    )
    return t * series * exp(0.0 - x * x)


@kernel
def scale_and_shift(
    work: Floats, x: int, width: int, factor: float, values: Floats, at: int
) -> None:
    """Multiply a row by `factor`, and add the row at `values[at]` unless `at` is negative."""
    for i in range(0, width, LANES):
        value = load(work, x + i, width - i) * factor
        store(work, x + i, width - i, value + load(values, at + i, width - i) if at >= 0 else value)


@kernel
def rotate(work: Floats, x: int, heads: int, half: int, values: Floats, at: int) -> None:
    """Apply rotary positions. The cosines start at `values[at]`, and the sines follow them."""
    for first in range(x, x + 2 * half * heads, 2 * half):
        for i in range(0, half, LANES):
            cos, sin = load(values, at + i, half - i), load(values, at + half + i, half - i)
            low, high = load(work, first + i, half - i), load(work, first + half + i, half - i)
            store(work, first + i, half - i, low * cos - high * sin)
            store(work, first + half + i, half - i, high * cos + low * sin)
