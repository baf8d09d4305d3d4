"""The decoder's state during search.

A sentence's beams are the queries of one attention row. So the encoder's memory is never copied
for a beam, and the self-attention cache is never reordered: all beams append to their sentence's
row, and a mask records which entries are each beam's ancestors.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt.data.tokens import Ints
from nmt.model.layers import Memory
from nmt.model.layout import Layout, to_device
from nmt.model.transformer import Transformer

_FIRST_STEPS = 32  # The cache starts with room for this many steps, and doubles when full.


class _LayerCache:
    keys: Tensor  # [sentences, heads, capacity, d_k]
    values: Tensor  # [sentences, heads, capacity, d_v]
    ancestry: Tensor  # Set before each step: see `DecoderState.ancestry`.

    def __init__(self, source: Memory, capacity: int) -> None:
        self.keys = _with_capacity(source.keys[:, :, :0], capacity)
        self.values = _with_capacity(source.values[:, :, :0], capacity)

    def extend(self, keys: Tensor, values: Tensor) -> Memory:
        end = self.ancestry.size(-1)
        start = end - keys.size(2)
        if end > self.keys.size(2):
            self.keys = _with_capacity(self.keys[:, :, :start], 2 * end)
            self.values = _with_capacity(self.values[:, :, :start], 2 * end)
        self.keys.narrow(2, start, end - start).copy_(keys)
        self.values.narrow(2, start, end - start).copy_(values)
        return Memory(self.keys.narrow(2, 0, end), self.values.narrow(2, 0, end), self.ancestry)


def _with_capacity(entries: Tensor, capacity: int) -> Tensor:
    sentences, heads, used, width = entries.shape
    larger = entries.new_empty(sentences, heads, capacity, width)
    larger[:, :, :used] = entries
    return larger


def _as_bias(allowed: Tensor, like: Tensor) -> Tensor:
    """Attention would otherwise convert the mask again in every layer and step."""
    return like.new_zeros(allowed.shape).masked_fill_(~allowed, -math.inf)


class DecoderState:
    def __init__(self, model: Transformer, source: Tensor, layout: Layout, beam: int) -> None:
        self.model, self.device, self.position = model, source.device, 0
        memories = model.encode(source, layout)
        self.source_mask = _as_bias(layout.mask, memories[0].keys)
        self.source = [(each.keys.contiguous(), each.values.contiguous()) for each in memories]
        self.caches = [_LayerCache(memory, _FIRST_STEPS * beam) for memory in memories]
        # [sentences, beams, cache entries]: True where an entry is on the beam's path.
        self.ancestry = np.zeros((len(layout.mask), 1, 0), bool)

    def step(self, tokens: Ints, parents: Ints) -> Tensor:
        """Extend beam `parents[s, b]` by `tokens[s, b]`; give log P(next) [sentences, beams, V]."""
        sentences, beams = tokens.shape
        inherited = self.ancestry[np.arange(sentences)[:, None], parents]
        itself = np.broadcast_to(np.eye(beams, dtype=bool), (sentences, beams, beams))
        self.ancestry = np.concatenate([inherited, itself], axis=2)
        ancestry = _as_bias(to_device(self.ancestry[:, None], self.device), self.source_mask)
        for cache in self.caches:
            cache.ancestry = ancestry

        layout = Layout.side_by_side(sentences, beams, self.position, self.device)
        source = [Memory(keys, values, self.source_mask) for keys, values in self.source]
        previous = to_device(tokens.flatten(), self.device)
        states = self.model.decode(previous, layout, source, self.caches)
        self.position += 1
        log_probs = self.model.logits(states).log_softmax(-1, dtype=torch.float32)
        return log_probs.view(sentences, beams, -1)

    def drop(self, finished: NDArray[np.bool_]) -> Ints:
        """Remove the sentences where `finished` is True. Return the old rows of those that stay.

        The last rows move into the gaps, so the cost is that of the sentences that leave.
        """
        staying = np.flatnonzero(~finished)
        rows = np.arange(len(staying))
        moving = np.stack([np.flatnonzero(finished[: len(rows)]), staying[staying >= len(rows)]])
        rows[moving[0]] = moving[1]
        gaps, movers = to_device(moving, self.device)

        def compact(entries: Tensor, used: int | None = None) -> Tensor:
            if len(gaps):
                filled = entries[:, :, :used]
                filled.index_copy_(0, gaps, filled.index_select(0, movers))
            return entries[: len(rows)]

        used = self.ancestry.shape[2]
        for cache in self.caches:
            cache.keys, cache.values = compact(cache.keys, used), compact(cache.values, used)
        self.source = [(compact(keys), compact(values)) for keys, values in self.source]
        self.source_mask, self.ancestry = compact(self.source_mask), self.ancestry[rows]
        return rows


def mean_probability(log_probs: Sequence[Tensor]) -> Tensor:
    """An ensemble's prediction, in logarithms."""
    if len(log_probs) == 1:
        return log_probs[0]
    return torch.stack(list(log_probs)).logsumexp(0).sub_(math.log(len(log_probs)))
