"""The decoder's state during search.

A sentence's beams are the queries of one attention row. So the encoder's memory is never copied
for a beam, and the self-attention cache is never reordered: all beams append to their sentence's
row, and a mask records which entries are each beam's ancestors.
"""

import torch
from torch import Tensor

from nmt.model.layers import Memory
from nmt.model.layout import Layout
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
        self.keys[:, :, start:end] = keys
        self.values[:, :, start:end] = values
        return Memory(self.keys[:, :, :end], self.values[:, :, :end], self.ancestry[:, None])


def _with_capacity(entries: Tensor, capacity: int) -> Tensor:
    sentences, heads, used, width = entries.shape
    larger = entries.new_empty(sentences, heads, capacity, width)
    larger[:, :, :used] = entries
    return larger


class DecoderState:
    def __init__(self, model: Transformer, source: Tensor, layout: Layout, beam: int) -> None:
        self.model = model
        self.position = 0
        self.source = [
            Memory(keys.contiguous(), values.contiguous(), mask)
            for keys, values, mask in model.encode(source, layout)
        ]
        self.caches = [_LayerCache(memory, _FIRST_STEPS * beam) for memory in self.source]
        # [sentences, beams, cache entries]: True where an entry is on the beam's path.
        self.ancestry = layout.mask.new_zeros(len(layout.mask), 1, 0)

    def step(self, tokens: Tensor, parents: Tensor) -> Tensor:
        """Extend beam `parents[s, b]` by `tokens[s, b]`; give log P(next) [sentences, beams, V]."""
        sentences, beams = tokens.shape
        inherited = self.ancestry.gather(
            1, parents[..., None].expand(-1, -1, self.ancestry.size(2))
        )
        itself = torch.eye(beams, dtype=torch.bool, device=tokens.device).expand(sentences, -1, -1)
        self.ancestry = torch.cat([inherited, itself], dim=2)
        for cache in self.caches:
            cache.ancestry = self.ancestry

        layout = Layout.side_by_side(sentences, beams, self.position, tokens.device)
        states = self.model.decode(tokens.flatten(), layout, self.source, self.caches)
        self.position += 1
        return self.model.logits(states).float().log_softmax(-1).view(sentences, beams, -1)

    def drop(self, finished: Tensor) -> Tensor:
        """Remove the sentences where `finished` is True. Return the old rows of those that stay.

        The last rows move into the gaps, so the cost is that of the sentences that leave.
        """
        staying = (~finished).nonzero().flatten()
        count = len(staying)
        gaps, movers = finished[:count].nonzero().flatten(), staying[staying >= count]
        rows = torch.arange(count, device=finished.device).index_copy_(0, gaps, movers)

        def compact(entries: Tensor, used: int | None = None) -> Tensor:
            entries[gaps, :, :used] = entries[movers, :, :used]
            return entries[:count]

        used = self.ancestry.size(2)
        for cache in self.caches:
            cache.keys, cache.values = compact(cache.keys, used), compact(cache.values, used)
        assert self.source[0].mask is not None
        mask = self.source[0].mask[rows]
        self.source = [Memory(compact(m.keys), compact(m.values), mask) for m in self.source]
        self.ancestry = self.ancestry[rows]
        return rows
