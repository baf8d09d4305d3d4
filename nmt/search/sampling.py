"""Sampling: each beam is one sample, and draws its next token at random."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nmt.config.settings import SearchConfig
from nmt.model.layout import to_device
from nmt.search.beams import Beams, Live, Moves
from nmt.search.top_k import to_host, top_k

_BLOCK = 128


class SamplingStrategy:
    def __init__(self, config: SearchConfig, width: int, eos: int, pieces: int) -> None:
        self.config, self.width, self.eos = config, width, eos
        # With a shortlist the columns vary with the batch, and the noise that is drawn must not.
        self.most_blocks = math.ceil(pieces / _BLOCK)

    def choose(self, log_probs: Tensor, beams: Beams, live: Live) -> Moves:
        # A sentence's first step has one live beam, which all its samples grow from.
        parents = np.where(beams.step[:, None] > 0, np.arange(self.width), 0)
        row_of_beam = np.full(parents.shape, -1)
        row_of_beam[live.sentence, live.slot] = np.arange(len(log_probs))
        row_of_sample = np.take_along_axis(row_of_beam, parents, axis=1)
        drawing = row_of_sample >= 0  # [sentences, width]
        rows = to_device(row_of_sample[drawing], log_probs.device)
        drawn = self._draw(self._weights(log_probs), rows, beams, drawing)

        never, tokens = np.float32(-math.inf), np.zeros_like(parents)
        gains = np.full(parents.shape, never)
        gains[drawing], tokens[drawing] = to_host(log_probs[rows, drawn], drawn)
        sums, ends = np.take_along_axis(beams.sums, parents, axis=1) + gains, tokens == self.eos
        return Moves(np.where(ends, never, sums), parents, tokens, np.where(ends, sums, never))

    def _weights(self, log_probs: Tensor) -> Tensor:
        """[live beams, vocabulary], in proportion to the chance of each token."""
        config = self.config
        weights = (log_probs / config.temperature).softmax(1)
        if config.epsilon:  # The likeliest token always stays.
            least = log_probs.amax(1, keepdim=True).clamp_(max=math.log(config.epsilon))
            weights.masked_fill_(log_probs < least, 0.0)
        if config.top_k:
            kept, tokens = top_k(weights, config.top_k)
        elif config.top_p:
            kept, tokens = weights.sort(1, descending=True)
        else:
            return weights
        if config.top_p:  # The fewest tokens that together have this share.
            kept = kept * (kept.cumsum(1) - kept < config.top_p * kept.sum(1, keepdim=True))
        return torch.zeros_like(weights).scatter_(1, tokens, kept)

    def _draw(self, weights: Tensor, rows: Tensor, beams: Beams, drawing: np.ndarray) -> Tensor:
        """A token from each of `rows` of the weights.

        The token whose weight over exponential noise is largest has the wanted distribution.
        Unlike a search in cumulative sums, that is hardly moved by the rounding that differs from
        batch to batch. Drawing a block first, and then within it, needs far less noise.
        """
        blocks = F.pad(weights, (0, -weights.size(1) % _BLOCK)).unflatten(1, (-1, _BLOCK))
        for sentence in beams.sentences[beams.step == 0]:
            seeds = ([sentence.request.seed, slot] for slot in range(self.width))
            sentence.generators = list(map(np.random.default_rng, seeds))
        draws = np.empty((len(rows), self.most_blocks + _BLOCK), np.float32)
        for (index, slot), own in zip(np.argwhere(drawing).tolist(), draws, strict=True):
            beams.sentences[index].generators[slot].standard_exponential(dtype=np.float32, out=own)
        noise = to_device(draws, weights.device).clamp_(min=1e-30)
        block = (blocks.sum(2)[rows] / noise[:, _BLOCK : _BLOCK + blocks.size(1)]).argmax(1)
        return block * _BLOCK + (blocks[rows, block] / noise[:, :_BLOCK]).argmax(1)
