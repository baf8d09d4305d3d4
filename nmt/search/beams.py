"""What search works on. It is all kept on the host, so a step reads from the device only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt.data.token_files import Ints

Floats = NDArray[np.float32]

_BLOCK = 64  # Columns, in `top_k`.


@dataclass(frozen=True)
class Request:
    """One sentence to translate. No ids here include the end-of-sentence id."""

    source: Sequence[int]
    prefix: Sequence[int] = ()  # The output starts with these.
    terms: Sequence[tuple[int, ...]] = ()  # The output contains each of these.
    seed: int = 0


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # Without the end-of-sentence id.
    score: float  # Log-probability divided by the length penalty.
    hit_limit: bool
    token_scores: list[float]  # Log-probabilities of `ids`, and of the end after them.
    slot: int = 0  # The beam that it ended in.


class Moves(NamedTuple):
    """One step's decision. A sum of -inf marks a place that is not in use."""

    sums: Floats  # [rows, new beams]: log-probability of each beam that goes on.
    parents: Ints  # [rows, new beams]: the beam that it grows from.
    tokens: Ints  # [rows, new beams]: by this token.
    endings: Floats  # [rows, old beams]: log-probability of each beam that ends here.


@dataclass
class Beams:
    """The sentences still being searched, one a row."""

    sentence: Ints  # [rows]: which request.
    limit: Ints  # [rows]: most tokens that the output may have.
    paths: Ints  # [rows, beams, 1 + steps]: tokens, after a placeholder for the start.
    history: Floats  # [rows, beams, 1 + steps]: the path's log-probability after each token.
    parents: Ints  # [rows, beams]

    @classmethod
    def start(cls, limit: Ints) -> "Beams":
        """The first step needs one beam only."""
        rows = len(limit)
        paths = np.zeros((rows, 1, 1), np.int64)
        return cls(np.arange(rows), limit, paths, paths.astype(np.float32), paths[..., 0])

    @property
    def step(self) -> int:
        return self.paths.shape[2] - 1

    @property
    def sums(self) -> Floats:
        return self.history[:, :, -1]

    def extend(self, moves: Moves) -> None:
        ancestors = np.arange(len(self.limit))[:, None], moves.parents
        self.paths = np.concatenate([self.paths[ancestors], moves.tokens[..., None]], axis=2)
        self.history = np.concatenate([self.history[ancestors], moves.sums[..., None]], axis=2)
        self.parents = moves.parents

    def select(self, rows: Ints) -> "Beams":
        return Beams(*(array[rows] for array in vars(self).values()))


class Strategy(Protocol):
    """How a step's moves are chosen: the best, at random, or towards a glossary's terms."""

    width: int

    def choose(self, log_probs: Tensor, beams: Beams) -> Moves:
        """`log_probs` is [rows, beams, vocabulary], and may be overwritten."""


def to_host(scores: Tensor, indices: Tensor) -> tuple[Floats, Ints]:
    """Two tensors of one shape in one transfer, so that the host waits once."""
    both = torch.stack([scores.view(torch.int32), indices.int()]).cpu().numpy()
    return both[0].view(np.float32), both[1].astype(np.int64)


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)` for [rows, columns], quicker when there are many columns.

    The k best entries lie in the k blocks with the highest maxima, and maxima are cheap.
    """
    blocks = scores.size(1) // _BLOCK
    if blocks <= 4 * k:
        return scores.topk(min(k, scores.size(1)))
    maxima = scores[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(2)
    starts = maxima.topk(k, sorted=False).indices * _BLOCK
    within = torch.arange(_BLOCK, device=scores.device)
    tail = torch.arange(blocks * _BLOCK, scores.size(1), device=scores.device)
    columns = torch.cat([(starts[..., None] + within).flatten(1), tail.expand(len(scores), -1)], 1)
    best, chosen = scores.gather(1, columns).topk(k)
    return best, columns.gather(1, chosen)
