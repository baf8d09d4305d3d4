"""Compute multi-head attention (section 3.2 of "Attention Is All You Need").

Activations are [tokens, d_model] throughout: see `Layout`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nmt.config.sections.model import Architecture
from nmt.model.attention_backends import KeysValues
from nmt.model.kv_cache import KVCache
from nmt.model.layout import Layout


def initialise_linear_layers(*layers: nn.Module) -> None:
    """Give matrices Glorot's initialisation, and set biases to zero. The paper gives no rule."""
    for layer in layers:
        if type(layer) is nn.Linear:  # A subclass may have replaced a layer with another kind.
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class MultiHeadAttention(nn.Module):
    """Compute Concat(head_1, ..., head_h) W^O, with head_i = softmax(Q_i K_i^T / sqrt(d_k)) V_i."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.heads = config.heads
        self.dropout = config.attention_dropout
        self.keys_width = config.heads * config.key_width
        self.values_width = config.heads * config.value_width
        self.output = nn.Linear(self.values_width, config.d_model, config.attention_bias)

    def split_heads(self, flat: Tensor, layout: Layout, *widths: int) -> Sequence[Tensor]:
        """Split [tokens, sum(widths)] into one [rows, heads, length, width / heads] per width."""
        return layout.backend.split_heads(flat, layout, self.heads, widths)

    def attend(self, queries: Tensor, seen: KeysValues, layout: Layout) -> Tensor:
        """Attend to `seen` with queries [rows, heads, length, d_k]. Return [tokens, d_model]."""
        dropout = self.dropout if self.training else 0.0
        return self.output(layout.backend.attend(self, queries, layout, seen, dropout))


class SelfAttention(MultiHeadAttention):
    def __init__(self, config: Architecture, causal: bool) -> None:
        super().__init__(config)
        self.causal = causal
        self.widths = (self.keys_width, self.keys_width, self.values_width)
        self.query_key_value = nn.Linear(config.d_model, sum(self.widths), config.attention_bias)

    def initialise(self) -> None:
        initialise_linear_layers(self.output, self.query_key_value)

    def forward(self, x: Tensor, layout: Layout, cache: KVCache | None = None) -> Tensor:
        projected = self.query_key_value(x)
        if layout.rotate is not None:
            projected = self.apply_rotary(projected, layout)
        queries, keys, values = self.split_heads(projected, layout, *self.widths)
        if cache is not None:
            return self.attend(queries, cache.extend(keys, values), layout)
        mask = layout.score_bias
        # Padding comes last in a row, so the causal mask hides it too.
        if mask is None and not self.causal:
            mask = layout.backend.mask_of(layout)
        return self.attend(queries, KeysValues(keys, values, mask), layout)

    def apply_rotary(self, projected: Tensor, layout: Layout) -> Tensor:
        """Apply rotary positions to the queries and keys in [tokens, sum(widths)]."""
        assert layout.rotate is not None
        queries_keys, values = projected.split([2 * self.keys_width, self.values_width], dim=1)
        turned = layout.rotate(queries_keys.unflatten(1, (2 * self.heads, -1)), layout.positions)
        return torch.cat([turned.flatten(1), values], dim=1)


class CrossAttention(MultiHeadAttention):
    """In cross-attention, the decoder's queries attend to the encoder's output."""

    def __init__(self, config: Architecture) -> None:
        super().__init__(config)
        self.widths = (self.keys_width, self.values_width)
        self.query = nn.Linear(config.d_model, self.keys_width, config.attention_bias)
        self.key_value = nn.Linear(config.d_model, sum(self.widths), config.attention_bias)

    def initialise(self) -> None:
        initialise_linear_layers(self.output, self.query, self.key_value)

    def project_source(self, encoded: Tensor, layout: Layout) -> KeysValues:
        """Compute the source's keys and values, which search does once and not at every step."""
        keys, values = self.split_heads(self.key_value(encoded), layout, *self.widths)
        return KeysValues(keys, values, layout.backend.mask_of(layout))

    def forward(self, x: Tensor, layout: Layout, source: KeysValues) -> Tensor:
        (queries,) = self.split_heads(self.query(x), layout, self.keys_width)
        return self.attend(queries, source, layout)
