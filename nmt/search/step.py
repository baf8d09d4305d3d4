"""A step of the decoder is defined here as a function of tensors alone.

Its shapes follow from those of its inputs, it reads no value on the host, and it changes nothing
but the new entries of the KV cache. So a compiler takes it whole, and a CUDA graph can replay it.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nmt.model.attention import SelfAttention
from nmt.model.kv_cache import CacheIndices, KVCache, as_entries, gather
from nmt.model.layout import Layout, pack_sentences
from nmt.model.transformer import Transformer


class StepInputs(NamedTuple):
    """These tensors are the inputs of one step. Each row is one live beam."""

    tokens: Tensor  # [rows] has each beam's newest token.
    positions: Tensor  # [rows] counts the steps that each beam has taken.
    target_entries: Tensor  # [rows, width] has the beam's cache entries. The last is this step's.
    source_lengths: Tensor  # [rows]
    source_entries: Tensor  # [rows, source width]


class Tables(NamedTuple):
    """These lists hold a model's KV caches, one of each kind for each decoder layer."""

    target: list[Tensor]
    source: list[Tensor]


# A step returns the states [rows, d_model] from which the output layer predicts the next tokens.
Step = Callable[[StepInputs, Tables], Tensor]


class SourceShape(NamedTuple):
    heads: int
    d_k: int
    width: int  # An entry in the cache has this many values.


class Shapes(NamedTuple):
    """These are the shapes of each decoder layer's caches. A plug-in layer may choose its own."""

    target_widths: list[int]
    source: list[SourceShape]

    @classmethod
    @torch.inference_mode()
    def of(cls, model: Transformer) -> "Shapes":
        def entry_width(layer: nn.Module) -> int:
            own = next((m for m in layer.modules() if isinstance(m, SelfAttention)), None)
            return own.keys_width + own.values_width if own else 0

        encoded = model.encode(*pack_sentences([[]], model.config.tokens.eos_id, model.device))
        source = [
            SourceShape(keys.size(1), keys.size(3), as_entries(keys, values).size(2))
            for keys, values, _ in encoded
        ]
        target_widths = [entry_width(layer) for layer in model.decoder.layers]
        return cls([*target_widths, 1] if model.next_word else target_widths, source)


class PlainStep:
    """This step calls the model's own layers, so it works with every plug-in."""

    def __init__(self, model: Transformer, shapes: Shapes) -> None:
        self.model, self.source_shapes = model, shapes.source

    def __call__(self, inputs: StepInputs, tables: Tables) -> Tensor:
        dtype = tables.target[0].dtype
        target = _seen(inputs.target_entries, inputs.positions + 1, dtype)
        source = _seen(inputs.source_entries, inputs.source_lengths, dtype)
        if self.model.decoder.has_score_bias:
            bias = target.bias + target_score_bias(self.model, inputs).mT
            target = CacheIndices(target.entries, bias)
        caches = [KVCache(table, target, inputs.target_entries[:, -1]) for table in tables.target]
        sources = [
            gather(table, source, shape.heads, shape.d_k)
            for table, shape in zip(tables.source, self.source_shapes, strict=True)
        ]
        layout = Layout.one_token_a_row(inputs.positions)
        return self.model.decode(inputs.tokens, layout, sources, caches)


def _seen(entries: Tensor, lengths: Tensor, dtype: torch.dtype) -> CacheIndices:
    """Let each row attend to the first `lengths` of its `entries`."""
    is_seen = torch.arange(entries.size(1), device=entries.device) < lengths.view(-1, 1, 1)
    return CacheIndices(entries, is_seen.to(dtype).log_())  # The log turns the mask into 0 or -inf.


def target_score_bias(model: Transformer, inputs: StepInputs) -> Tensor:
    """For relative positions, give what self-attention adds to its scores: [rows, width, heads]."""
    columns = torch.arange(inputs.target_entries.size(1), device=inputs.positions.device)
    return model.decoder.positions.score_bias(columns - inputs.positions.unsqueeze(1), True)
