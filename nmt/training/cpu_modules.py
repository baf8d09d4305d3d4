"""Stand-ins for the model's modules, which train on the kernels of `nmt/kernels/cpu/`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nmt.kernels.cpu.matmul import BEATS_PYTORCH, matmul
from nmt.kernels.cpu.openmp import can_use_all_threads
from nmt.kernels.cpu.residual_norm import Norm, residual_norm, run_forward
from nmt.model.adapters import LoraLinear
from nmt.model.layers import Dropout, Residual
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
    return _Product.apply(x.float(), weight, bias, dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        ctx.dtype = dtype
        ctx.save_for_backward(x, weight)
        return matmul(x, weight.T, bias, dtype=dtype)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            matmul(d_out, weight, dtype=ctx.dtype) if for_x else None,
            matmul(d_out.T, x, dtype=ctx.dtype) if for_weight else None,
            d_out.sum(0) if for_bias else None,
            None,
        )
