"""Stand-ins for the model's modules, which train on the kernels of `nmt/kernels/cpu/`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nmt.kernels.cpu.matmul import BEATS_PYTORCH, linear
from nmt.kernels.cpu.openmp import can_use_all_threads
from nmt.kernels.cpu.residual_norm import Norm, residual_norm, run_forward
from nmt.kernels.cpu.sentence_attention import sentence_attention
from nmt.model.adapters import LoraLinear
from nmt.model.attention_backends import VariableLengthAttention
from nmt.model.layers import Dropout, Residual
from nmt.model.layout import Layout
from nmt.model.transformer import OutputLayer
from nmt.training.criteria import ModelWithLoss


def needs_compiling() -> bool:
    return run_forward.needs_compiling


def on_cpu_kernels(model_with_loss: ModelWithLoss) -> ModelWithLoss:
    """Return a twin that runs on the kernels. Only modules of an exact type are replaced."""
    if not can_use_all_threads():
        raise RuntimeError("this PyTorch has no OpenMP threads for them.")
    twin = model_with_loss.twin()
    twin.has_own_products = BEATS_PYTORCH and twin.dtype != torch.float16
    stand_ins: dict[type, type] = {Residual: _Residual, Dropout: _Dropout, nn.LayerNorm: _LayerNorm}
    if twin.has_own_products:
        stand_ins |= {nn.Linear: _Linear, LoraLinear: _LoraLinear, OutputLayer: _OutputLayer}
    for module in twin.model.modules():
        module.__class__ = stand_ins.get(type(module), type(module))
    return twin


class CpuAttention(VariableLengthAttention):
    """It never splits a projection, so the parts of its gradient need not be joined again."""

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


class _Residual(Residual):
    def forward(self, sublayer: Callable[..., Tensor], x: Tensor, *context: object) -> Tensor:
        rate, norm = _rate(self.dropout), _as_norm(self.norm)
        if not self.pre_norm:
            return residual_norm(x, sublayer(x, *context), rate, norm)[1]
        # With x passed through the norm's kernel, that kernel also adds up its two gradients.
        x, normed = residual_norm(x, None, norm=norm)
        return residual_norm(x, sublayer(normed, *context), rate)[0]


class _Dropout(Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return residual_norm(None, x, self.rate)[0] if _rate(self) else x


class _LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return residual_norm(x, None, norm=_as_norm(self))[1]


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return _linear(x, self.weight, self.bias)


class _LoraLinear(LoraLinear):
    def forward(self, x: Tensor) -> Tensor:
        change = _linear(_linear(x, self.down) * self.scale, self.up)
        return _linear(x, self.weight, self.bias) + change


class _OutputLayer(OutputLayer):
    def forward(self, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _linear(states, weight, bias)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_mixed = torch.is_autocast_enabled("cpu")
    dtype = torch.get_autocast_dtype("cpu") if is_mixed else torch.float32
    return linear(x.float(), weight, bias, dtype)
