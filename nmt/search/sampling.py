"""In sampling, each beam is one sample, and draws its next token at random."""

import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nmt.config.sections.search import SearchConfig
from nmt.data.token_files import Ints
from nmt.model.layout import to_device
from nmt.search.beams import Beams
from nmt.search.bookkeeping import Floats, Live, Moves
from nmt.search.top_k import top_k

Bits = TypeVar("Bits", Tensor, np.ndarray)  # Either kind of array holds 64-bit integers.

_BLOCK = 128
# These are the constants of SplitMix64 (Steele et al., 2014), as signed numbers.
_GAMMA, _FIRST_FACTOR, _SECOND_FACTOR = (
    each - (1 << 64) for each in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


class SamplingStrategy:
    def __init__(self, config: SearchConfig, width: int, eos: int, pieces: int) -> None:
        self.config, self.width, self.eos = config, width, eos
        # With a shortlist the columns vary with the batch, and the noise that is drawn must not.
        self.most_blocks = math.ceil(pieces / _BLOCK)

    def propose(self, log_probs: Tensor, beams: Beams, live: Live) -> tuple[Tensor, Tensor]:
        """Draw one token for each sample that has not ended."""
        _, row_of_sample = self._origins(beams, live)
        drawing = row_of_sample >= 0
        rows = to_device(row_of_sample[drawing], log_probs.device)
        if log_probs.is_cpu:
            noise = self._noise_from_generators(beams, drawing)
        else:
            noise = self._noise_from_hashes(beams, drawing, log_probs.device)
        drawn = _draw(self._weights(log_probs), rows, noise)
        return log_probs[rows, drawn], drawn

    def choose(self, gains: Floats, tokens: Ints, beams: Beams, live: Live) -> Moves:
        parents, row_of_sample = self._origins(beams, live)
        never, drawing, drawn = np.float32(-math.inf), row_of_sample >= 0, (gains, tokens)
        gains, tokens = np.full(parents.shape, never), np.zeros_like(parents)
        gains[drawing], tokens[drawing] = drawn
        sums, ends = np.take_along_axis(beams.sums, parents, axis=1) + gains, tokens == self.eos
        return Moves(np.where(ends, never, sums), parents, tokens, np.where(ends, sums, never))

    def _origins(self, beams: Beams, live: Live) -> tuple[Ints, Ints]:
        """Give each sample [sentences, width] its parent, and the parent's row or else -1."""
        # A sentence's first step has one live beam, which all its samples grow from.
        parents = np.where(beams.step[:, None] > 0, np.arange(self.width), 0)
        row_of_beam = np.full(parents.shape, -1)
        row_of_beam[live.sentence, live.slot] = np.arange(len(live.step))
        return parents, np.take_along_axis(row_of_beam, parents, axis=1)

    def _weights(self, log_probs: Tensor) -> Tensor:
        """Return weights [live beams, vocabulary] in proportion to each token's chance."""
        config = self.config
        weights = (log_probs / config.temperature).softmax(1)
        if config.epsilon:  # The likeliest token always stays.
            least = log_probs.amax(1, keepdim=True).clamp_(max=math.log(config.epsilon))
            weights.masked_fill_(log_probs < least, 0.0)
        if config.top_k:
            kept, tokens = top_k(weights, config.top_k)
            kept = _nucleus(kept, config.top_p) if config.top_p else kept
            return torch.zeros_like(weights).scatter_(1, tokens, kept)
        return _nucleus(weights, config.top_p) if config.top_p else weights

    def _noise_from_generators(self, beams: Beams, drawing: np.ndarray) -> Tensor:
        """Draw each sample's noise from a generator of its own. A CPU uses this method."""
        for sentence in beams.sentences[beams.step == 0]:
            seeds = ([sentence.request.seed, slot] for slot in range(self.width))
            sentence.generators = list(map(np.random.default_rng, seeds))
        draws = np.empty((np.count_nonzero(drawing), self.most_blocks + _BLOCK), np.float32)
        for (index, slot), own in zip(np.argwhere(drawing).tolist(), draws, strict=True):
            beams.sentences[index].generators[slot].standard_exponential(dtype=np.float32, out=own)
        return torch.from_numpy(draws).clamp_(min=1e-30)

    def _noise_from_hashes(self, beams: Beams, drawing: np.ndarray, device: torch.device) -> Tensor:
        """Hash each sample's seed, number and step into noise, which a GPU does for all at once."""
        index, slot = drawing.nonzero()
        keys = _mixed(_mixed(beams.seed[index]) + (slot << 32 | beams.step[index]) * _GAMMA)
        return exponential_noise(to_device(keys, device), self.most_blocks + _BLOCK)


def _nucleus(weights: Tensor, share: float) -> Tensor:
    """Keep the fewest tokens that together have this share, and any that tie with the last."""
    # On a CPU, NumPy sorts many times faster than PyTorch.
    rising = torch.from_numpy(np.sort(weights.numpy())) if weights.is_cpu else weights.sort()[0]
    sums = rising.cumsum(1)
    dropped = torch.searchsorted(sums, (1 - share) * sums[:, -1:], right=True)
    least = rising.gather(1, dropped.clamp_(max=weights.size(1) - 1))
    return weights * (weights >= least)


def exponential_noise(keys: Tensor, count: int) -> Tensor:
    """Return [keys, count] exponentially distributed numbers. A row depends on its key alone."""
    counters = torch.arange(1, count + 1, device=keys.device) * _GAMMA
    uniform = _shifted(_mixed(keys[:, None] + counters), 11).float().mul_(2.0**-53)
    # The smallest numbers decide a draw, and this form keeps their precision.
    return uniform.clamp_(1e-30, 1 - 2.0**-24).neg_().log1p_().neg_()


def _mixed(bits: Bits) -> Bits:
    """Apply SplitMix64's hash, whose products wrap around."""
    bits = (bits ^ _shifted(bits, 30)) * _FIRST_FACTOR
    bits = (bits ^ _shifted(bits, 27)) * _SECOND_FACTOR
    return bits ^ _shifted(bits, 31)


def _shifted(bits: Bits, count: int) -> Bits:
    """Shift right as if the numbers had no sign."""
    return (bits >> count) & ((1 << (64 - count)) - 1)


def _draw(weights: Tensor, rows: Tensor, noise: Tensor) -> Tensor:
    """Draw a token from each of `rows` of the weights.

    The token with the largest ratio of weight to exponential noise has the wanted distribution.
    Unlike a search in cumulative sums, that choice hardly depends on the rounding, which differs
    from batch to batch. Drawing a block first, and then within it, needs far fewer random numbers.
    """
    blocks = F.pad(weights, (0, -weights.size(1) % _BLOCK)).unflatten(1, (-1, _BLOCK))
    block = (blocks.sum(2)[rows] / noise[:, _BLOCK : _BLOCK + blocks.size(1)]).argmax(1)
    return block * _BLOCK + (blocks[rows, block] / noise[:, :_BLOCK]).argmax(1)
