"""Make a loaded model fast for search, from outside it: packed, 8-bit or half-precision weights.

The CPU kernels are private to PyTorch, so each is tried on a small case before it is trusted.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.errors import NmtError, suggest
from nmt.model.dropout import Dropout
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
    packer = next(filter(works, PACKERS.get(precision, ())), None) if device.type == "cpu" else None
    if precision == "int8" and not packer:
        reporter.warn("This PyTorch has no int8 kernels for this CPU, so float32 is used.")
    vars(model)["logits"] = _product(model.output_weight, model.output_bias, packer)
    _shorten_calls(model, packer)
    return model


def _product(weight: Tensor, bias: Tensor | None, packer: Packer | None) -> Product:
    if packer and weight.numel() >= SMALLEST_PACKED:
        return packer(weight, bias)
    return lambda x: F.linear(x, weight, bias)


def _shorten_calls(module: nn.Module, packer: Packer | None) -> None:
    """Leaves become plain functions, and the other modules are called without looking for hooks.

    With a small model, `nn.Module`'s own work is otherwise a quarter of a step.
    """
    for name, child in list(module.named_children()):
        if function := _as_function(child, packer):
            delattr(module, name)  # This also frees weights that were packed.
        else:
            _shorten_calls(child, packer)
        vars(module)[name] = function or child
    kind: Any = type(module)
    module.__class__ = _without_hooks(kind)


def _as_function(module: nn.Module, packer: Packer | None) -> Product | None:
    if isinstance(module, nn.Linear):
        return _product(module.weight, module.bias, packer)
    if isinstance(module, nn.LayerNorm):
        arguments = module.normalized_shape, module.weight, module.bias, module.eps
        return lambda x: torch.layer_norm(x, *arguments)
    return (lambda x: x) if isinstance(module, Dropout | nn.Identity) else None


@functools.cache
def _without_hooks(kind: Any) -> Any:
    return type(kind.__name__, (kind,), {"__call__": kind.forward})
