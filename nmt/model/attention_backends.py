"""Ways to compute softmax(Q K^T / sqrt(d_k)) V. A batch's `Layout` says which one it uses."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class KeysValues(NamedTuple):
    """What queries attend to."""

    keys: Tensor  # [rows, heads, length, d_k]
    values: Tensor  # [rows, heads, length, d_v]
    # [rows, 1, queries or 1, length]: True, or 0 rather than -inf, where a query may look.
    # None is the causal mask.
    mask: Tensor | None


class FusedAttention:
    """PyTorch's kernel, which never forms the attention weights. This is the default."""

    is_padded = True

    def attend(
        self, module: nn.Module, queries: Tensor, rows: Tensor, seen: KeysValues, dropout: float
    ) -> Tensor:
        """[rows, heads, queries, d_k] -> [rows, heads, queries, d_v]

        `module` is the caller, and `rows` is the mask of the queries' layout.
        """
        return F.scaled_dot_product_attention(
            queries, seen.keys, seen.values, seen.mask, dropout, is_causal=seen.mask is None
        )


class RecordedAttention(FusedAttention):
    """Follows the formula for some modules, and keeps their weights. It is not for training."""

    def __init__(self, modules: Collection[nn.Module]) -> None:
        self.modules = modules
        self.weights: dict[nn.Module, Tensor] = {}  # [rows, heads, queries, keys]

    def attend(
        self, module: nn.Module, queries: Tensor, rows: Tensor, seen: KeysValues, dropout: float
    ) -> Tensor:
        if module not in self.modules:
            return super().attend(module, queries, rows, seen, dropout)
        scores = queries @ seen.keys.mT / queries.size(-1) ** 0.5
        allowed = torch.ones_like(scores).tril().bool() if seen.mask is None else seen.mask
        self.weights[module] = scores.masked_fill(~allowed, -torch.inf).softmax(-1)
        return self.weights[module] @ seen.values


class VariableLengthAttention(FusedAttention):
    """No padding at all: the sentences lie in one row, and the masks only tell where each ends.

    `kernel` is `torch.nn.attention.varlen.varlen_attn`, which needs CUDA and has no dropout.
    """

    is_padded = False

    def __init__(self, kernel: Callable[..., Any]) -> None:
        self.kernel = kernel

    def attend(
        self, module: nn.Module, queries: Tensor, rows: Tensor, seen: KeysValues, dropout: float
    ) -> Tensor:
        masks = rows, rows if seen.mask is None else seen.mask
        offsets = [F.pad(m.flatten(1).sum(1).cumsum(0, dtype=torch.int32), (1, 0)) for m in masks]
        longest = [mask.size(-1) for mask in masks]
        flat = [each[0].transpose(0, 1) for each in (queries, *seen[:2])]  # [tokens, heads, d]
        # How far a query sees to its left and to its right. -1 is no limit.
        window = (-1, 0) if seen.mask is None else (-1, -1)
        return self.kernel(*flat, *offsets, *longest, window_size=window).transpose(0, 1)[None]
