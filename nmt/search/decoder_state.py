"""The decoder's state during search.

A sentence's beams are the queries of one attention row. So the source's keys and values are never
copied for a beam, and the KV cache is never reordered: all beams append to their sentence's row,
and a mask records which entries are each beam's ancestors.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt.data.token_files import Ints
from nmt.model.attention import KVCache
from nmt.model.attention_backends import KeysValues
from nmt.model.layout import Layout, pack_sentences, to_device
from nmt.model.transformer import Transformer

_FIRST_STEPS = 32  # The cache starts with room for this many steps, and doubles when full.


def _as_bias(allowed: Tensor, like: Tensor) -> Tensor:
    """Attention would otherwise convert the mask again in every layer and step."""
    return like.new_zeros(allowed.shape).masked_fill_(~allowed, -math.inf)


class DecoderState:
    def __init__(self, model: Transformer, source: Tensor, layout: Layout, beam: int) -> None:
        self.model, self.device, self.position = model, source.device, 0
        encoded = model.encode(source, layout)
        self.source_mask = _as_bias(layout.mask, encoded[0].keys)
        self.source = [(each.keys.contiguous(), each.values.contiguous()) for each in encoded]
        self.caches = [KVCache(_FIRST_STEPS * beam) for _ in encoded]
        # [sentences, beams, cache entries]: True where an entry is on the beam's path.
        self.ancestry = np.zeros((len(layout.mask), 1, 0), bool)

    def step(self, tokens: Ints, parents: Ints) -> Tensor:
        """Extend beam `parents[s, b]` by `tokens[s, b]`; give log P(next) [sentences, beams, V]."""
        sentences, beams = tokens.shape
        inherited = self.ancestry[np.arange(sentences)[:, None], parents]
        itself = np.eye(beams, dtype=bool)[None].repeat(sentences, axis=0)
        self.ancestry = np.concatenate([inherited, itself], axis=2)
        ancestry = _as_bias(to_device(self.ancestry[:, None], self.device), self.source_mask)
        for cache in self.caches:
            cache.mask = ancestry

        layout = Layout.side_by_side(sentences, beams, self.position, self.device)
        source = [KeysValues(keys, values, self.source_mask) for keys, values in self.source]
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
            if not cache.is_empty:  # A plug-in layer may have no self-attention.
                cache.keys, cache.values = compact(cache.keys, used), compact(cache.values, used)
        self.source = [(compact(keys), compact(values)) for keys, values in self.source]
        self.source_mask, self.ancestry = compact(self.source_mask), self.ancestry[rows]
        return rows


def mean_probability(log_probs: Sequence[Tensor]) -> Tensor:
    """An ensemble's prediction, in logarithms."""
    if len(log_probs) == 1:
        return log_probs[0]
    return torch.stack(list(log_probs)).logsumexp(0).sub_(math.log(len(log_probs)))


@torch.no_grad()
def stepwise_error(model: Transformer) -> float:
    """How far the log-probabilities of search are from those of a pass over a whole sentence.

    It is rounding alone, unless a layer mixes tokens in a way that the KV cache does not see.
    """
    tokens, device = model.config.tokens, model.device
    random = np.random.default_rng(0)
    sources = [random.integers(tokens.source_vocab_size, size=n).tolist() for n in (5, 2)]
    targets = random.integers(tokens.target_vocab_size, size=(2, 2, 4))  # [sentences, beams, steps]
    state = DecoderState(model, *pack_sentences(sources, tokens.eos_id, device), beam=2)
    own_beam = np.array([[0, 1], [0, 1]])
    steps = [state.step(targets[..., 0], 0 * own_beam)]  # The first step ignores its tokens.
    steps += [state.step(targets[..., step], own_beam) for step in range(4)]
    stepwise = torch.stack(steps, dim=2)  # [sentences, beams, 1 + steps, vocabulary]
    errors = []
    for sentence, beam in np.ndindex(2, 2):
        source = pack_sentences([sources[sentence]], tokens.eos_id, device)
        target = pack_sentences([targets[sentence, beam].tolist()], tokens.eos_id, device)
        whole = model.logits(model(*source, *target)).log_softmax(-1)
        errors.append((whole - stepwise[sentence, beam]).abs().max())
    return float(torch.stack(errors).max())
