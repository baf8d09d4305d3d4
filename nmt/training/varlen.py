"""Attention with no padding at all, by PyTorch's variable-length kernel, applied from outside.

The kernel is new and for CUDA only, so it is compared with the padded path before it is trusted.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.model.layers import DecoderLayer, Memory, MultiHeadAttention
from nmt.model.layout import Layout
from nmt.model.transformer import Transformer

Kernel = Callable[..., Any]

_CAUSAL, _WHOLE = (-1, 0), (-1, -1)  # How far a query sees to its left and right. -1 is no limit.


class Unpadded(Layout):
    """All sentences lie in one row, and the mask only tells where each ends."""

    @classmethod
    def like(cls, layout: Layout) -> Layout:
        return cls(layout.positions, None, layout.mask)

    def pad(self, flat: Tensor) -> Tensor:
        return flat[None]


def stock_kernel() -> Kernel | None:
    try:
        from torch.nn.attention.varlen import varlen_attn
    except ImportError:
        return None
    return varlen_attn


def try_variable_length(model: Transformer, kernel: Kernel, dtype: torch.dtype) -> bool:
    """If it works here, the model uses `kernel` from now on whenever its layouts are `Unpadded`."""
    if model.config.architecture.attention_dropout or not _agrees(model, kernel, dtype):
        return False
    _install(model, kernel)
    return True


def _install(model: nn.Module, kernel: Kernel) -> None:
    for module in model.modules():
        if isinstance(module, MultiHeadAttention):
            vars(module)["attend"] = functools.partial(_attend, module, kernel)


def _attend(
    module: MultiHeadAttention, kernel: Kernel, queries: Tensor, memory: Memory, layout: Layout
) -> Tensor:
    if not isinstance(layout, Unpadded):
        return MultiHeadAttention.attend(module, queries, memory, layout)
    masks = layout.mask, layout.mask if memory.mask is None else memory.mask
    offsets = [F.pad(mask.flatten(1).sum(1).cumsum(0, dtype=torch.int32), (1, 0)) for mask in masks]
    flat = [each[0].transpose(0, 1) for each in (queries, *memory[:2])]  # [tokens, heads, d]
    window = _CAUSAL if memory.mask is None else _WHOLE
    heads = kernel(*flat, *offsets, *(mask.size(-1) for mask in masks), window_size=window)
    return module.output(heads.flatten(1))


def _agrees(model: Transformer, kernel: Kernel, dtype: torch.dtype) -> bool:
    """On a copy of one decoder layer, forward and backward."""
    layer: DecoderLayer = copy.deepcopy(model.decoder.layers[0]).eval()
    _install(layer, kernel)
    device, width = model.device, model.config.architecture.d_model
    layouts = [Layout.of(np.array(lengths), device) for lengths in ([2, 7, 3], [5, 1, 6])]
    x = torch.arange(12.0 * width, device=device).view(12, width).square().sin().requires_grad_()

    def compute(source: Layout, target: Layout) -> Any:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            y = layer(x, target, layer.cross_attention.memorise(x, source), None).float()
        return torch.cat([y, *torch.autograd.grad(y, x, x.detach().flip(0))])

    try:
        padded, unpadded = compute(*layouts), compute(*map(Unpadded.like, layouts))
    except (RuntimeError, TypeError, ValueError):
        return False
    return bool((padded - unpadded).norm() < 0.03 * padded.norm())
