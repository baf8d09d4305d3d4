"""Beam search's choice: the most probable moves."""

import math

import numpy as np
import torch
from torch import Tensor

from nmt.data.tokens import Ints
from nmt.decoding.beams import Beams, Floats, Moves
from nmt.model.layout import to_device

_BLOCK = 64


class BestMoves:
    def __init__(self, width: int, eos: int) -> None:
        self.width, self.eos = width, eos

    def choose(self, log_probs: Tensor, beams: Beams) -> Moves:
        totals = log_probs.add_(to_device(beams.sums[..., None].copy(), log_probs.device))
        # Each beam can end in one way only, so twice the width leaves enough that go on.
        sums, choices = to_host(*top_k(totals.flatten(1), 2 * self.width))
        parents, tokens = np.divmod(choices, log_probs.size(2))

        # A hypothesis may end if that is among the `width` best moves.
        ends = tokens == self.eos
        rows, ranks = np.nonzero(ends[:, : self.width])
        endings = np.full_like(beams.sums, -math.inf)
        endings[rows, parents[rows, ranks]] = sums[rows, ranks]

        sums[ends] = -math.inf
        going_on = np.arange(len(sums))[:, None], ends.argsort(kind="stable")[:, : self.width]
        return Moves(sums[going_on], parents[going_on], tokens[going_on], endings)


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
