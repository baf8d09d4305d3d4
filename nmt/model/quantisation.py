"""Make a loaded model fast for search, with packed, 8-bit or half-precision weights.

Modules are replaced from outside the model, and only if their type matches exactly, so a subclass
keeps its `forward`. The CPU kernels are private to PyTorch, so each is checked before it is used.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.errors import NmtError, suggest
from nmt.model.attention import CrossAttention, SelfAttention
from nmt.model.devices import DTYPES
from nmt.model.layers import DecoderLayer, Dropout, EncoderLayer, FeedForward, Residual
from nmt.model.transformer import Stack, Transformer
from nmt.progress import Reporter
from nmt.registry import plugins_in

Product = Callable[[Tensor], Tensor]  # x -> x W^T + b
Packer = Callable[[Tensor, Tensor | None], Product]

PRECISIONS = (*DTYPES, "int8")
_CALLED_DIRECTLY = (
    *(Stack, EncoderLayer, DecoderLayer, Residual, SelfAttention, CrossAttention, FeedForward),
    *(nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Identity, Dropout),
)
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
    packed = torch.ops.quantized.linear_prepack(rounded, bias)
    kernel = torch.ops.quantized.linear_dynamic.default
    return lambda x: kernel(x, packed, True)  # True: 7-bit inputs, or AVX2's sums would saturate.


def pack_int8_onednn(weight: Tensor, bias: Tensor | None) -> Product:
    """The route on plain tensors, for when the other is gone."""
    scales, zeros = _row_scales(weight, 127), torch.zeros(len(weight), dtype=torch.long)
    packed = torch.ops.onednn.qlinear_prepack(
        (weight / scales[:, None]).round().to(torch.int8), None
    )

    def product(x: Tensor) -> Tensor:
        x_scales = _row_scales(x, 63)[..., None]
        shifted = (x / x_scales).add_(64.5).to(torch.uint8)
        sums = torch.ops.onednn.qlinear_pointwise(
            shifted, 1.0, 64, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(x_scales)
        return sums if bias is None else sums.add_(bias)

    return product


def _row_scales(matrix: Tensor, largest: int) -> Tensor:
    return matrix.abs().amax(-1).clamp_(min=1e-8).div_(largest)


PACKERS: dict[str, Sequence[Packer]] = {
    "float32": [pack_float32],
    "int8": [pack_int8_fbgemm, pack_int8_onednn],
}
# The relative error that rounding explains. 7-bit inputs and 8-bit weights give about 1%.
TOLERANCES = {"float32": 1e-6, "int8": 0.015}


@functools.cache
def kernel_error(packer: Packer) -> float | None:
    """The relative error on a small case, or None if this PyTorch lacks the kernel."""
    random = torch.Generator().manual_seed(0)
    x, weight = 2 * torch.rand(2, 32, 32, generator=random) - 1
    bias = 2 * torch.randn(32, generator=random)
    try:
        found = packer(weight, bias)(x)
    except (AttributeError, RuntimeError, TypeError):
        return None
    product = F.linear(x, weight)
    return float((found - bias - product).norm() / product.norm())


def _pick_packer(precision: str, reporter: Reporter) -> Packer | None:
    for packer in PACKERS.get(precision, ()):
        if (error := kernel_error(packer)) is None:
            continue
        if error <= TOLERANCES[precision]:
            return packer
        reporter.warn(
            f"A {precision} kernel of this PyTorch is wrong by {error:.2%}: not using it."
        )
    if precision == "int8":
        reporter.warn("This PyTorch has no int8 kernels for this CPU, so float32 is used.")
    return None


@torch.no_grad()
def optimise_for_search(
    model: Transformer, device: torch.device, precision: str, reporter: Reporter
) -> Transformer:
    """Afterwards the model can only be run: not trained, saved or moved."""
    if precision not in PRECISIONS:
        raise NmtError(f"The precision cannot be {precision!r}. {suggest(precision, PRECISIONS)}")
    if precision == "int8" and device.type != "cpu":
        raise NmtError("`precision=int8` is for CPUs. On a GPU use bf16 or fp16, or `device=cpu`.")
    model.requires_grad_(False).to(device, DTYPES.get(precision, torch.float32))
    packer = _pick_packer(precision, reporter) if device.type == "cpu" else None
    # A plug-in may read a layer's weight itself. Otherwise packing frees the plain copy.
    has_plugins = bool(plugins_in(model.config.architecture))

    def packed(weight: Tensor, bias: Tensor | None) -> nn.Module | None:
        if not packer or weight.numel() < SMALLEST_PACKED:
            return None
        return PackedLinear(packer(weight, bias), weight, bias, keep=has_plugins)

    def replaced(module: Any) -> nn.Module:
        for name, child in list(module._modules.items()):
            module.register_module(name, None if child is None else replaced(child))
        if module._forward_hooks or module._forward_pre_hooks:
            return module
        kind: Any = type(module)
        if kind is nn.Linear and (linear := packed(module.weight, module.bias)):
            return linear
        return _direct_version(kind)(module) if kind in _CALLED_DIRECTLY else module

    replaced(model)
    model.output_layer = packed(model.output_weight, model.output_bias) or model.output_layer
    if precision == "int8" and PackedLinear not in map(type, model.modules()):
        reporter.note(
            "This model's matrices are too small to gain from int8, so they stay float32."
        )
    return model


class PackedLinear(nn.Module):
    """It stands for an `nn.Linear`, or for the output layer, which is also given its weights."""

    def __init__(self, product: Product, weight: Tensor, bias: Tensor | None, keep: bool) -> None:
        super().__init__()
        self.product, self.bias = product, bias
        self.out_features, self.in_features = weight.shape
        if keep:
            self.weight = weight

    def forward(self, x: Tensor, *_weights: Tensor | None) -> Tensor:
        return self.product(x) if x.dim() > 1 else self.product(x[None])[0]

    __call__ = forward


@functools.cache
def _direct_version(kind: type[nn.Module]) -> Callable[[nn.Module], nn.Module]:
    """A subclass with the same `forward`, which takes over the parts of a finished module.

    With a small model, `nn.Module`'s own work would be a good part of a step. So the subclass is
    called without a search for hooks, and holds its weights and submodules as plain attributes.
    """

    class Direct(kind):  # type: ignore[valid-type, misc]
        def __init__(self, original: nn.Module) -> None:
            self.__setstate__(original.__getstate__() | original._modules | original._parameters)

        __call__ = kind.forward

    return Direct
