"""These backends compute softmax(Q K^T / sqrt(d_k)) V. A batch's `Layout` says which it uses."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.kernels import refuse_score_bias

if TYPE_CHECKING:
    from nmt.model.layout import Layout

# A score bias maps (key position minus query position [queries, keys], causal) to
# [queries, keys, heads].
ScoreBias = Callable[[Tensor, bool], Tensor]
_HAS_VARLEN_WINDOWS = torch.__version__ >= "2.11"


class KeysValues(NamedTuple):
    """Queries attend to these tensors. `VariableLengthAttention` describes its own other shapes."""

    keys: Tensor  # [rows, heads, length, d_k]
    values: Tensor  # [rows, heads, length, d_v]
    # The mask [rows, heads or 1, queries or 1, length] is True where a query may look, or else is a
    # number that is added to its score. None stands for the causal mask.
    mask: Tensor | None


class FusedAttention:
    """The default backend uses PyTorch's fused kernel, which never forms the attention weights."""

    is_padded = True

    def split_heads(
        self, flat: Tensor, layout: "Layout", heads: int, widths: Sequence[int]
    ) -> Sequence[Tensor]:
        """Split [tokens, sum(widths)] into one [rows, heads, length, width / heads] per width."""
        padded = layout.pad(flat)
        rows, length, _ = padded.shape
        if len(widths) == 1:
            return [padded.view(rows, length, heads, -1).transpose(1, 2)]
        if min(widths) == max(widths):  # The usual case takes fewer operations.
            return padded.view(rows, length, len(widths), heads, -1).transpose(1, 3).unbind(2)
        parts = padded.split_with_sizes(widths, dim=-1)
        return [part.view(rows, length, heads, -1).transpose(1, 2) for part in parts]

    def mask_of(self, layout: "Layout") -> Tensor:
        """Return the mask that `KeysValues` needs for the sentences of `layout`."""
        return layout.mask

    def score_bias(self, of_distances: ScoreBias, layout: "Layout", causal: bool) -> Tensor:
        """Return the mask that adds a bias to the scores of self-attention."""
        places = torch.arange(layout.mask.size(3), device=layout.mask.device)
        distances = places - places[:, None]  # [queries, keys]
        bias = of_distances(distances, causal).permute(2, 0, 1).contiguous()[None]
        return bias.where(distances <= 0 if causal else layout.mask, -torch.inf)

    def attend(
        self, module: nn.Module, queries: Tensor, layout: "Layout", seen: KeysValues, dropout: float
    ) -> Tensor:
        """Return [tokens, heads * d_v]. `module` is the caller; `layout` describes the queries."""
        keys, values, mask = seen
        if queries.is_cpu and torch.is_autocast_enabled("cpu"):
            # On a CPU, the kernel's backward pass is many times slower in half precision.
            with torch.autocast("cpu", enabled=False):
                if mask is not None and mask.is_floating_point():
                    mask = mask.float()
                in_float32 = KeysValues(keys.float(), values.float(), mask)
                return FusedAttention.attend(
                    self, module, queries.float(), layout, in_float32, dropout
                )
        heads = F.scaled_dot_product_attention(
            queries, keys, values, mask, dropout, is_causal=mask is None
        )
        return layout.unpad(heads.transpose(1, 2))


class RecordedAttention(FusedAttention):
    """This backend forms and keeps some modules' attention weights. It is not for training."""

    def __init__(self, modules: Collection[nn.Module]) -> None:
        self.modules = modules
        self.weights: dict[nn.Module, Tensor] = {}  # [rows, heads, queries, keys]

    def attend(
        self, module: nn.Module, queries: Tensor, layout: "Layout", seen: KeysValues, dropout: float
    ) -> Tensor:
        if module not in self.modules:
            return super().attend(module, queries, layout, seen, dropout)
        scores = queries @ seen.keys.mT / queries.size(-1) ** 0.5
        mask = torch.ones_like(scores).tril().bool() if seen.mask is None else seen.mask
        scores = scores + mask if mask.is_floating_point() else scores.where(mask, -torch.inf)
        self.weights[module] = scores.softmax(-1)
        return layout.unpad((self.weights[module] @ seen.values).transpose(1, 2))


def flash_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    longest: int,
    causal: bool,
    dropout: float,
    bias: Tensor | None,
) -> Tensor:
    """Call the kernel of `torch.nn.attention.varlen.varlen_attn`. It needs CUDA and half precision.

    `varlen_attn` itself costs a call into Python in each pass, and some releases send long
    sentences to cuDNN, which plans anew for each shape.
    """
    refuse_score_bias(bias)
    if torch.version.hip and _HAS_VARLEN_WINDOWS and torch.compiler.is_compiling() and not dropout:
        # On ROCm, the kernel's logsumexp may have another shape than the compiler expects of the
        # operator. Only `varlen_attn` declares the right one, but it takes no dropout.
        from torch.nn.attention.varlen import varlen_attn

        inputs = queries, keys, values, query_offsets, key_offsets, longest, longest
        return cast(Tensor, varlen_attn(*inputs, window_size=(-1, 0 if causal else -1)))
    return torch.ops.aten._flash_attention_forward(
        queries, keys, values, query_offsets, key_offsets, longest, longest, dropout, causal, False
    )[0]


def efficient_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    longest: int,
    causal: bool,
    dropout: float,
    bias: Tensor | None,
) -> Tensor:
    """Call PyTorch's memory-efficient kernel, which also supports float32 and pre-Ampere GPUs."""
    refuse_score_bias(bias)
    if dropout:
        # With offsets, the forward pass starts every head at the same random number, while the
        # backward pass starts each at its own. So the two would drop different weights.
        raise NotImplementedError("this kernel takes no dropout.")
    # The backward pass refuses a longest sentence of more tokens than the whole batch has.
    most_queries, most_keys = min(longest, queries.size(0)), min(longest, keys.size(0))
    return torch.ops.aten._efficient_attention_forward(
        *(queries[None], keys[None], values[None], None, query_offsets, key_offsets),
        *(most_queries, most_keys, 0.0, int(causal), True),
    )[0].squeeze(0)


class VariableLengthAttention(FusedAttention):
    """This backend pads nothing, so queries, keys and values are [tokens, heads, d].

    A mask holds the offsets of the keys' sentences. In self-attention it may instead be a score
    bias [heads, 2 * longest - 1], indexed by the key's position minus the query's.
    """

    is_padded = False

    def __init__(self, longest: int, kernel: Callable[..., Tensor] = flash_attention) -> None:
        """No sentence may have more than `longest` tokens."""
        self.longest, self.kernel = longest, kernel

    def split_heads(
        self, flat: Tensor, layout: "Layout", heads: int, widths: Sequence[int]
    ) -> Sequence[Tensor]:
        d = widths[0] // heads
        if len(widths) == 1:
            return [flat.view(-1, heads, d)]
        return flat.view(-1, len(widths) * heads, d).split(heads, dim=1)

    def mask_of(self, layout: "Layout") -> Tensor:
        assert layout.offsets is not None
        return layout.offsets

    def score_bias(self, of_distances: ScoreBias, layout: "Layout", causal: bool) -> Tensor:
        distances = torch.arange(1 - self.longest, self.longest, device=layout.mask.device)
        bias = of_distances(distances[None], causal)[0].T.contiguous()
        return bias.where(distances <= 0, -torch.inf) if causal else bias

    def attend(
        self, module: nn.Module, queries: Tensor, layout: "Layout", seen: KeysValues, dropout: float
    ) -> Tensor:
        keys, values, mask = seen
        bias = mask if mask is not None and mask.is_floating_point() else None
        offsets = layout.offsets, layout.offsets if mask is None or bias is not None else mask
        heads = self.kernel(
            queries, keys, values, *offsets, self.longest, mask is None, dropout, bias
        )
        return heads.flatten(1)
