"""The Transformer's layers, as in sections 3.1 to 3.3 of "Attention Is All You Need".

Activations are [tokens, d_model] throughout: see `Layout`.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from torch import Tensor, nn
from torch.nn import functional as F

from nmt.config import Architecture
from nmt.model.dropout import Dropout
from nmt.model.layout import Layout

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "swish": F.silu,
}


class Memory(NamedTuple):
    """What queries attend to."""

    keys: Tensor  # [rows, heads, length, d_k]
    values: Tensor  # [rows, heads, length, d_v]
    mask: Tensor | None  # [rows, 1, queries or 1, length]: True where allowed. None: causal.


class Cache(Protocol):
    def extend(self, keys: Tensor, values: Tensor) -> Memory:
        """Store one step's keys and values, and return those of all steps so far."""


class MultiHeadAttention(nn.Module):
    """Concat(head_1, ..., head_h) W^O, where head_i = softmax(Q_i K_i^T / sqrt(d_k)) V_i."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.heads = config.heads
        self.dropout = config.attention_dropout
        self.keys_width = config.heads * config.key_width
        self.values_width = config.heads * config.value_width
        self.output = nn.Linear(self.values_width, config.d_model, config.attention_bias)

    def split_heads(self, padded: Tensor, *widths: int) -> list[Tensor]:
        """[rows, length, sum(widths)] -> a [rows, heads, length, width / heads] for each width."""
        parts = padded.split_with_sizes(widths, dim=-1) if len(widths) > 1 else [padded]
        return [part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts]

    def attend(self, queries: Tensor, memory: Memory, layout: Layout) -> Tensor:
        heads = F.scaled_dot_product_attention(
            queries,
            memory.keys,
            memory.values,
            attn_mask=memory.mask,
            is_causal=memory.mask is None,
            dropout_p=self.dropout if self.training else 0.0,
        )  # [rows, heads, queries, d_v]
        return self.output(layout.unpad(heads.transpose(1, 2).flatten(2)))


class SelfAttention(MultiHeadAttention):
    def __init__(self, config: Architecture, causal: bool) -> None:
        super().__init__(config)
        self.causal = causal
        self.widths = (self.keys_width, self.keys_width, self.values_width)
        self.query_key_value = nn.Linear(config.d_model, sum(self.widths), config.attention_bias)

    def forward(self, x: Tensor, layout: Layout, cache: Cache | None = None) -> Tensor:
        queries, keys, values = self.split_heads(layout.pad(self.query_key_value(x)), *self.widths)
        if cache is not None:
            return self.attend(queries, cache.extend(keys, values), layout)
        # Padding comes last in a row, so the causal mask hides it too.
        mask = None if self.causal else layout.mask
        return self.attend(queries, Memory(keys, values, mask), layout)


class CrossAttention(MultiHeadAttention):
    """The decoder's queries over the encoder's output."""

    def __init__(self, config: Architecture) -> None:
        super().__init__(config)
        self.widths = (self.keys_width, self.values_width)
        self.query = nn.Linear(config.d_model, self.keys_width, config.attention_bias)
        self.key_value = nn.Linear(config.d_model, sum(self.widths), config.attention_bias)

    def memorise(self, encoded: Tensor, layout: Layout) -> Memory:
        keys, values = self.split_heads(layout.pad(self.key_value(encoded)), *self.widths)
        return Memory(keys, values, layout.mask)

    def forward(self, x: Tensor, layout: Layout, source: Memory) -> Tensor:
        (queries,) = self.split_heads(layout.pad(self.query(x)), self.keys_width)
        return self.attend(queries, source, layout)


class FeedForward(nn.Module):
    """FFN(x) = max(0, x W_1 + b_1) W_2 + b_2"""

    def __init__(self, config: Architecture, d_ff: int) -> None:
        super().__init__()
        self.inner = nn.Linear(config.d_model, d_ff)
        self.activation = ACTIVATIONS[config.activation]
        self.dropout = Dropout(config.activation_dropout)
        self.output = nn.Linear(d_ff, config.d_model)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.dropout(self.activation(self.inner(x))))


class Residual(nn.Module):
    """LayerNorm(x + Dropout(Sublayer(x))), or x + Dropout(Sublayer(LayerNorm(x))) if pre-norm."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.pre_norm = config.pre_norm
        self.norm = nn.LayerNorm(config.d_model, config.norm_eps)
        self.dropout = Dropout(config.dropout)

    def forward(self, sublayer: nn.Module, x: Tensor, *context: object) -> Tensor:
        if self.pre_norm:
            return x + self.dropout(sublayer(self.norm(x), *context))
        return self.norm(x + self.dropout(sublayer(x, *context)))


class EncoderLayer(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, causal=False)
        self.around_self_attention = Residual(config)
        self.feed_forward = FeedForward(config, config.d_ff)
        self.around_feed_forward = Residual(config)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = self.around_self_attention(self.self_attention, x, layout)
        return self.around_feed_forward(self.feed_forward, x)


class DecoderLayer(nn.Module):
    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, causal=True)
        self.around_self_attention = Residual(config)
        self.cross_attention = CrossAttention(config)
        self.around_cross_attention = Residual(config)
        self.feed_forward = FeedForward(config, config.decoder_d_ff or config.d_ff)
        self.around_feed_forward = Residual(config)

    def forward(self, x: Tensor, layout: Layout, source: Memory, cache: Cache | None) -> Tensor:
        x = self.around_self_attention(self.self_attention, x, layout, cache)
        x = self.around_cross_attention(self.cross_attention, x, layout, source)
        return self.around_feed_forward(self.feed_forward, x)
