"""Constrain a search to given terms, by the dynamic beam allocation of Post and Vilar (2018).

Ranked by probability alone, hypotheses that put off an improbable term would push out those that
have it. So they are grouped into banks by how many tokens of the terms they still lack, and the
banks take turns to fill the beam.
"""

import collections
import itertools
import math

import numpy as np
import torch
from torch import Tensor

from nmt.data.token_files import Ints
from nmt.model.layout import to_device
from nmt.search.beams import Beams
from nmt.search.bookkeeping import Floats, Live, Moves
from nmt.search.top_k import top_k

Tokens = tuple[int, ...]
Move = tuple[float, int, int]  # A move holds a log-probability, a parent and a token.
Proposals = dict[int, dict[int, float]]  # This maps a live beam and a token to a log-probability.


class ConstrainedStrategy:
    def __init__(self, width: int, eos: int) -> None:
        self.width, self.eos = width, eos

    def propose(self, log_probs: Tensor, beams: Beams, live: Live) -> tuple[Tensor, Tensor]:
        likely = top_k(log_probs, self.width + 1)[1]
        wanted = to_device(self._wanted(beams)[live.sentence], log_probs.device)
        looked_at = torch.cat([likely, wanted], dim=1)
        return log_probs.gather(1, looked_at), looked_at

    def choose(self, gains: Floats, tokens: Ints, beams: Beams, live: Live) -> Moves:
        rows, totals = len(beams), beams.sums[live.sentence, live.slot, None] + gains
        proposals: list[Proposals] = [{} for _ in range(rows)]
        for beam, (row, slot) in enumerate(zip(live.sentence, live.slot.tolist(), strict=True)):
            own = zip(tokens[beam].tolist(), totals[beam].tolist(), strict=True)
            proposals[row][slot] = dict(own)
        sums = np.full((rows, self.width), -math.inf, np.float32)
        parents, next_tokens = np.zeros((2, rows, self.width), np.int64)
        moves = Moves(sums, parents, next_tokens, np.full_like(beams.sums, -math.inf))
        for row in range(rows):
            banks = self._banks(beams, row, proposals[row])
            for total, parent, token in banks.get(0, [])[: self.width]:
                if token == self.eos:
                    moves.endings[row, parent] = total
            going_on = (
                [move for move in banks[lacking] if move[2] != self.eos]
                for lacking in sorted(banks)
            )
            in_turns = filter(None, itertools.chain(*itertools.zip_longest(*going_on)))
            for slot, move in zip(range(self.width), in_turns, strict=False):
                sums[row, slot], parents[row, slot], next_tokens[row, slot] = move
        return moves

    def _wanted(self, beams: Beams) -> np.ndarray:
        """Return [sentences, n] tokens to propose however improbable: the terms' and the end."""
        wanted = [set(itertools.chain(*each.request.terms)) for each in beams.sentences]
        size = 1 + max(map(len, wanted))
        return np.array([[*tokens] + [self.eos] * (size - len(tokens)) for tokens in wanted])

    def _banks(self, beams: Beams, row: int, proposals: Proposals) -> dict[int, list[Move]]:
        """Group the possible moves, best first, by how many of the terms' tokens they lack."""
        terms = beams.sentences[row].request.terms
        paths = [tuple(beams.path(row, slot)) for slot in proposals]
        unmet_terms = [[term for term in terms if not _contains(path, term)] for path in paths]
        # The bank that lacks least always gets a slot, and gains a token each step. So only a
        # logits processor can leave every beam incomplete at the limit, where they must then end.
        must_end = beams.limit[row] == beams.step[row] and all(unmet_terms)
        banks: dict[int, list[Move]] = collections.defaultdict(list)
        for parent, path, unmet in zip(proposals, paths, unmet_terms, strict=True):
            relevant, everything = set(itertools.chain(*unmet)), sum(map(len, unmet))
            for token, total in proposals[parent].items():
                if total == -math.inf or (token == self.eos and unmet and not must_end):
                    continue
                lacking = _lacking((*path, token), unmet) if token in relevant else everything
                banks[0 if token == self.eos else lacking].append((total, parent, token))
        return {lacking: sorted(bank, reverse=True) for lacking, bank in banks.items()}


def _contains(path: Tokens, term: Tokens) -> bool:
    return term[0] in path and any(path[i : i + len(term)] == term for i in range(len(path)))


def _lacking(path: Tokens, unmet: list[Tokens]) -> int:
    """Count the tokens that `path` needs to complete the terms unmet before its last token."""
    unmet = [term for term in unmet if path[-len(term) :] != term]
    begun = [n for term in unmet for n in range(1, len(term)) if path[-n:] == term[:n]]
    return sum(map(len, unmet)) - max(begun, default=0)
