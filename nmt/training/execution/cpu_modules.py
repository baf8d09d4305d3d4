"""Replace the model's modules with ones that train on the kernels of `nmt/kernels/cpu/`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nmt.kernels.cpu.matmul import BEATS_PYTORCH, linear
from nmt.kernels.cpu.openmp import can_use_all_threads
from nmt.kernels.cpu.residual_norm import Norm, residual_norm, run_residual_norm
from nmt.kernels.cpu.sentence_attention import sentence_attention
from nmt.model.attention_backends import VariableLengthAttention
from nmt.model.layers import Dropout, Residual
from nmt.model.layout import Layout
from nmt.model.lora import LoraLinear
from nmt.model.transformer import OutputLayer
from nmt.search.cpu_loop import take_steps
from nmt.training.criteria import ModelWithLoss


def needs_compiling() -> bool:
    """Tell whether training's kernels, or those that its validation uses, are not cached yet."""
    return run_residual_norm.needs_compiling or take_steps.needs_compiling


def on_cpu_kernels(model_with_loss: ModelWithLoss) -> ModelWithLoss:
    """Return a weight-sharing copy that runs on the kernels. Only exact types are replaced."""
    if not can_use_all_threads():
        raise RuntimeError("this PyTorch has no OpenMP threads for them.")
    twin = model_with_loss.twin()
    twin.has_own_products = BEATS_PYTORCH and twin.dtype != torch.float16
    stand_ins: dict[type, type] = {Residual: _Residual, Dropout: _Dropout, nn.LayerNorm: _LayerNorm}
    if twin.has_own_products:
        stand_ins |= {nn.Linear: _Linear, LoraLinear: _LoraLinear, OutputLayer: _OutputLayer}
    _replace_modules(twin.model, stand_ins)
    return twin


def _replace_modules(parent: nn.Module, stand_ins: dict[type, type]) -> None:
    for name, child in parent.named_children():
        if stand_in := stand_ins.get(type(child)):
            parent.register_module(name, stand_in(child))
        else:
            _replace_modules(child, stand_ins)


class CpuAttention(VariableLengthAttention):
    """Queries, keys and values stay in one tensor, so their gradients need not be joined again."""

    def __init__(self, longest: int) -> None:
        super().__init__(longest, sentence_attention)

    def split_heads(
        self, flat: Tensor, layout: Layout, heads: int, widths: Sequence[int]
    ) -> Sequence[Tensor]:
        return [flat.view(-1, len(widths) * heads, widths[0] // heads)] * len(widths)


def _rate(dropout: Dropout) -> float:
    return dropout.rate if dropout.training else 0.0


def _as_norm(norm: Any) -> Norm:
    return Norm(norm.weight, getattr(norm, "bias", None), norm.eps, isinstance(norm, nn.LayerNorm))


class _StandIn(nn.Module):
    def __init__(self, original: nn.Module) -> None:
        super().__init__()
        self.original: Any = original


class _Residual(_StandIn):
    def forward(self, sublayer: Callable[..., Tensor], x: Tensor, *context: object) -> Tensor:
        own = self.original
        rate, norm = _rate(own.dropout), _as_norm(own.norm)
        if not own.pre_norm:
            return residual_norm(x, sublayer(x, *context), rate, norm)[1]
        # With x passed through the norm's kernel, that kernel also adds up its two gradients.
        x, normed = residual_norm(x, None, norm=norm)
        return residual_norm(x, sublayer(normed, *context), rate)[0]


class _Dropout(_StandIn):
    def forward(self, x: Tensor) -> Tensor:
        rate = _rate(self.original)
        return residual_norm(None, x, rate)[0] if rate else x


class _LayerNorm(_StandIn):
    def forward(self, x: Tensor) -> Tensor:
        return residual_norm(x, None, norm=_as_norm(self.original))[1]


class _Linear(_StandIn):
    def forward(self, x: Tensor) -> Tensor:
        return _linear(x, self.original.weight, self.original.bias)


class _LoraLinear(_StandIn):
    def forward(self, x: Tensor) -> Tensor:
        own = self.original
        return _linear(x, own.weight, own.bias) + _linear(_linear(x, own.down) * own.scale, own.up)


class _OutputLayer(_StandIn):
    def forward(self, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _linear(states, weight, bias)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_mixed = torch.is_autocast_enabled("cpu")
    dtype = torch.get_autocast_dtype("cpu") if is_mixed else torch.float32
    return linear(x.float(), weight, bias, dtype)
