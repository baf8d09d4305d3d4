"""Sampling: each beam is one sample, and draws its next token at random."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nmt.config.settings import SearchConfig
from nmt.model.layout import to_device
from nmt.search.beams import Beams, Moves, Request, to_host, top_k

_BLOCK = 128


class SamplingStrategy:
    def __init__(self, requests: Sequence[Request], config: SearchConfig, eos: int) -> None:
        self.requests, self.config, self.eos = requests, config, eos
        self.width = config.mbr or config.nbest

    def choose(self, log_probs: Tensor, beams: Beams) -> Moves:
        rows, old_width, _ = log_probs.shape
        weights = self._weights(log_probs.flatten(0, 1)).view(log_probs.shape)
        drawn = self._draw(weights.expand(-1, self.width, -1), beams)  # [rows, width, 1]
        scores = log_probs.expand(-1, self.width, -1).gather(2, drawn)
        gains, tokens = to_host(scores[..., 0], drawn[..., 0])

        sums, ends = beams.sums + gains, tokens == self.eos
        never = np.float32(-math.inf)
        parents = np.tile(np.arange(self.width) % old_width, (rows, 1))
        endings = np.where(ends, sums, never)[:, :old_width]
        return Moves(np.where(ends, never, sums), parents, tokens, endings)

    def _weights(self, log_probs: Tensor) -> Tensor:
        """[samples, vocabulary], in proportion to the chance of each token."""
        config = self.config
        weights = (log_probs / config.temperature).softmax(1)
        if config.top_k:
            kept, tokens = top_k(weights, config.top_k)
        elif config.top_p:
            kept, tokens = weights.sort(1, descending=True)
        else:
            return weights
        if config.top_p:  # The fewest tokens that together have this share.
            kept = kept * (kept.cumsum(1) - kept < config.top_p * kept.sum(1, keepdim=True))
        return torch.zeros_like(weights).scatter_(1, tokens, kept)

    def _draw(self, weights: Tensor, beams: Beams) -> Tensor:
        """The token whose weight over exponential noise is largest has the wanted distribution.

        Unlike a search in cumulative sums, that is hardly moved by the rounding that differs from
        batch to batch. Drawing a block first, and then within it, needs far less noise.
        """
        blocks = F.pad(weights, (0, -weights.size(2) % _BLOCK)).unflatten(2, (-1, _BLOCK))
        shape = (self.width, blocks.size(2) + _BLOCK)
        seeds = ([self.requests[sentence].seed, beams.step] for sentence in beams.sentence)
        draws = np.stack(
            [np.random.default_rng(seed).standard_exponential(shape) for seed in seeds]
        )
        noise = to_device(draws.astype(np.float32).clip(1e-30), weights.device)
        block = (blocks.sum(3) / noise[..., _BLOCK:]).argmax(2, keepdim=True)
        within = blocks.gather(2, block[..., None].expand(-1, -1, -1, _BLOCK))[:, :, 0]
        return block * _BLOCK + (within / noise[..., :_BLOCK]).argmax(2, keepdim=True)
