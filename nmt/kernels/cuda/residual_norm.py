"""This kernel computes a residual sum and the norm that follows it. It has no backward pass."""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def residual_norm_kernel(
    first,
    second,
    gain,
    bias,
    sums,
    output,
    eps,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    CENTRES: tl.constexpr,
    KEEPS_SUMS: tl.constexpr,
):
    """One program serves one row."""
    columns = tl.arange(0, PADDED_WIDTH)
    is_real, places = columns < WIDTH, tl.program_id(0).to(tl.int64) * WIDTH + columns
    x = tl.load(first + places, is_real, 0.0).to(tl.float32)
    x += tl.load(second + places, is_real, 0.0).to(tl.float32)
    if KEEPS_SUMS:
        tl.store(sums + places, x.to(sums.dtype.element_ty), is_real)
    if CENTRES:
        x = tl.where(is_real, x - tl.sum(x, 0) / WIDTH, 0.0)
    x *= tl.rsqrt(tl.sum(x * x, 0) / WIDTH + eps)
    x *= tl.load(gain + columns, is_real, 0.0).to(tl.float32)
    if CENTRES:
        x += tl.load(bias + columns, is_real, 0.0).to(tl.float32)
    tl.store(output + places, x.to(output.dtype.element_ty), is_real)


def add_and_norm(
    x: Tensor, y: Tensor, gain: Tensor, bias: Tensor | None, eps: float, pre_norm: bool
) -> tuple[Tensor, Tensor]:
    """Return the residual stream after adding `y`, and the norm of that sum, both [rows, width].

    With a `bias` the norm is LayerNorm, and without one it is RMSNorm. The stream is the sum if
    `pre_norm`, and otherwise its norm.
    """
    x, y = x.contiguous(), y.contiguous()
    output, padded_width = torch.empty_like(x), triton.next_power_of_2(x.size(1))
    stream = torch.empty_like(x) if pre_norm else output
    with torch.cuda.device_of(x):
        residual_norm_kernel[(len(x),)](
            x,
            y,
            gain,
            gain if bias is None else bias,
            stream,
            output,
            eps,
            WIDTH=x.size(1),
            PADDED_WIDTH=padded_width,
            CENTRES=bias is not None,
            KEEPS_SUMS=pre_norm,
            num_warps=min(8, max(1, padded_width // 512)),
            enable_fp_fusion=True,
        )
    return stream, output
