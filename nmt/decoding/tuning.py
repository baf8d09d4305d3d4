"""Make a loaded model fast for search, from outside it: packed, 8-bit or half-precision weights.

The CPU kernels are private to PyTorch, so each is tried on a small case before it is trusted.
"""

import functools
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.errors import NmtError, suggest
from nmt.model.transformer import Transformer
from nmt.progress import Reporter

Product = Callable[[Tensor], Tensor]  # x -> x W^T + b
Packer = Callable[[Tensor, Tensor | None], Product]

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("float32", "int8", *_HALVES)
SMALLEST_PACKED = 1 << 18  # Weights. A smaller matrix gains less than these kernels' calls cost.


def pack_float32(weight: Tensor, bias: Tensor | None) -> Product:
    """`F.linear` rearranges the weights on every call, which is most of its time on a few rows."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    kernel = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: kernel(x, packed, bias, "none", [], "")


def pack_int8_fbgemm(weight: Tensor, bias: Tensor | None) -> Product:
    """The fastest route, through tensor types that PyTorch means to remove."""
    zeros = torch.zeros(len(weight), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):
        rounded = torch.quantize_per_channel(
            weight, _row_scales(weight, 127), zeros, 0, torch.qint8
        )
    packed, kernel = (
        torch.ops.quantized.linear_prepack(rounded, bias),
        torch.ops.quantized.linear_dynamic.default,
    )
    return lambda x: kernel(x, packed, True)  # True: 7-bit inputs, or AVX2's sums would saturate.


def pack_int8_onednn(weight: Tensor, bias: Tensor | None) -> Product:
    """The route on plain tensors, for when the other is gone."""
    scales, zeros = _row_scales(weight, 127), torch.zeros(len(weight), dtype=torch.long)
    packed = torch.ops.onednn.qlinear_prepack(
        (weight / scales[:, None]).round().to(torch.int8), None
    )

    def product(x: Tensor) -> Tensor:
        x_scales = _row_scales(x, 63)[:, None]
        shifted = (x / x_scales).add_(64.5).to(torch.uint8)
        sums = torch.ops.onednn.qlinear_pointwise(
            shifted, 1.0, 64, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(x_scales)
        return sums if bias is None else sums.add_(bias)

    return product


def _row_scales(matrix: Tensor, largest: int) -> Tensor:
    return matrix.abs().amax(1).clamp_(min=1e-8).div_(largest)


PACKERS: dict[str, Sequence[Packer]] = {
    "float32": [pack_float32],
    "int8": [pack_int8_fbgemm, pack_int8_onednn],
}


@functools.cache
def works(packer: Packer) -> bool:
    weight, x = torch.linspace(-1, 1, 16 * 32).view(16, 32), torch.linspace(-1, 2, 96).view(3, 32)
    try:
        found = packer(weight, weight[:, 0].clone())(x)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return found.allclose(F.linear(x, weight, weight[:, 0]), atol=1.0)


class _Packed(nn.Module):
    def __init__(self, product: Product) -> None:
        super().__init__()
        self.forward = product


@torch.no_grad()
def tune_for_search(
    model: Transformer, device: torch.device, precision: str, reporter: Reporter
) -> Transformer:
    """Afterwards the model can only be run: not trained, saved or moved."""
    if precision not in PRECISIONS:
        raise NmtError(f"The precision cannot be {precision!r}. {suggest(precision, PRECISIONS)}")
    if precision == "int8" and device.type != "cpu":
        raise NmtError("--precision int8 is for CPUs. On a GPU use bf16 or fp16, or --device cpu.")
    model.requires_grad_(False).to(device, _HALVES.get(precision, torch.float32))
    if device.type != "cpu" or precision in _HALVES:
        return model
    if (packer := next(filter(works, PACKERS[precision]), None)) is None:
        if precision == "int8":
            reporter.warn("This PyTorch has no int8 kernels for this CPU, so float32 is used.")
        return model
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear) and child.weight.numel() >= SMALLEST_PACKED:
                setattr(parent, name, _Packed(packer(child.weight, child.bias)))
    if model.output_weight.numel() >= SMALLEST_PACKED:
        vars(model)["logits"] = packer(model.output_weight, model.output_bias)
    return model
