"""A glossary's choice: the beam is shared among hypotheses by how much they still owe.

Ranked by probability alone, those that put a term off would push out those that have paid for it.
This is the dynamic beam allocation of Post and Vilar (2018), with the banks taking turns.
"""

import collections
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nmt.decoding.beams import Beams, Moves, Request
from nmt.decoding.best import to_host, top_k
from nmt.model.layout import to_device

Tokens = tuple[int, ...]
Move = tuple[float, int, int]  # Log-probability, parent, token.


class ConstrainedMoves:
    def __init__(self, requests: Sequence[Request], width: int, eos: int) -> None:
        self.requests, self.width, self.eos = requests, width, eos
        # [requests, n]: tokens that are always worth a look, though they may be improbable.
        wanted = [[eos, *set(itertools.chain(*request.terms))] for request in requests]
        longest = max(map(len, wanted))
        self.wanted = np.array([tokens + [eos] * (longest - len(tokens)) for tokens in wanted])

    def choose(self, log_probs: Tensor, beams: Beams) -> Moves:
        rows, old_width, _ = log_probs.shape
        likely = top_k(log_probs.flatten(0, 1), self.width + 1)[1].view(rows, old_width, -1)
        wanted = to_device(self.wanted[beams.sentence], log_probs.device)
        looked_at = torch.cat([likely, wanted[:, None].expand(-1, old_width, -1)], dim=2)
        gains, tokens = to_host(log_probs.gather(2, looked_at), looked_at)
        totals = beams.sums[..., None] + gains  # [rows, beams, tokens looked at]

        sums = np.full((rows, self.width), -math.inf, np.float32)
        parents, next_tokens = np.zeros((2, rows, self.width), np.int64)
        moves = Moves(sums, parents, next_tokens, np.full_like(beams.sums, -math.inf))
        for row in range(rows):
            banks = self._banks(beams, row, totals[row].tolist(), tokens[row].tolist())
            for total, parent, token in banks.get(0, [])[: self.width]:
                if token == self.eos:
                    moves.endings[row, parent] = total
            live = ([move for move in banks[owed] if move[2] != self.eos] for owed in sorted(banks))
            in_turns = filter(None, itertools.chain(*itertools.zip_longest(*live)))
            for slot, move in zip(range(self.width), in_turns, strict=False):
                sums[row, slot], parents[row, slot], next_tokens[row, slot] = move
        return moves

    def _banks(
        self, beams: Beams, row: int, totals: list[list[float]], tokens: list[list[int]]
    ) -> dict[int, list[Move]]:
        """The possible moves, best first, by the tokens that they would still owe."""
        terms = self.requests[beams.sentence[row]].terms
        paths = [tuple(ids) for ids in beams.paths[row, :, 1:].tolist()]
        debts = [[term for term in terms if not _contains(path, term)] for path in paths]
        # The bank that owes least always gets a slot, and pays a token each step. So only another
        # rule can leave every beam in debt at the limit, and then they have to end as they are.
        paid = any(
            not unmet and total > -math.inf
            for unmet, total in zip(debts, beams.sums[row], strict=True)
        )
        must_end = beams.limit[row] == beams.step and not paid
        banks: dict[int, list[Move]] = collections.defaultdict(list)
        for parent, (path, unmet) in enumerate(zip(paths, debts, strict=True)):
            relevant, everything = set(itertools.chain(*unmet)), sum(map(len, unmet))
            for token, total in dict(zip(tokens[parent], totals[parent], strict=True)).items():
                if total == -math.inf or (token == self.eos and unmet and not must_end):
                    continue
                owed = _owed((*path, token), unmet) if token in relevant else everything
                banks[0 if token == self.eos else owed].append((total, parent, token))
        return {owed: sorted(bank, reverse=True) for owed, bank in banks.items()}


def _contains(path: Tokens, term: Tokens) -> bool:
    return term[0] in path and any(path[i : i + len(term)] == term for i in range(len(path)))


def _owed(path: Tokens, unmet: list[Tokens]) -> int:
    """Tokens that would complete the terms which were unmet before the path's last token."""
    unmet = [term for term in unmet if path[-len(term) :] != term]
    begun = [n for term in unmet for n in range(1, len(term)) if path[-n:] == term[:n]]
    return sum(map(len, unmet)) - max(begun, default=0)
