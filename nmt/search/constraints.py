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


class ConstrainedStrategy:
    def __init__(self, width: int, eos: int) -> None:
        self.width, self.eos = width, eos

    def propose(self, log_probs: Tensor, beams: Beams, live: Live) -> tuple[Tensor, Tensor]:
        likely = top_k(log_probs, self.width + 1)[1]
        wanted = to_device(self._wanted(beams)[live.sentence], log_probs.device)
        looked_at = torch.cat([likely, wanted], dim=1)
        return log_probs.gather(1, looked_at), looked_at

    def choose(self, gains: Floats, tokens: Ints, beams: Beams, live: Live) -> Moves:
        totals, tokens = beams.candidates(live, gains, tokens)
        rows = len(beams)
        sums = np.full((rows, self.width), -math.inf, np.float32)
        parents, next_tokens = np.zeros((2, rows, self.width), np.int64)
        moves = Moves(sums, parents, next_tokens, np.full_like(beams.sums, -math.inf))
        for row in range(rows):
            banks = self._banks(beams, row, totals[row].tolist(), tokens[row].tolist())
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

    def _banks(
        self, beams: Beams, row: int, totals: list[list[float]], tokens: list[list[int]]
    ) -> dict[int, list[Move]]:
        """Group the possible moves, best first, by how many of the terms' tokens they lack."""
        terms = beams.sentences[row].request.terms
        paths = [tuple(beams.path(row, slot)) for slot in range(self.width)]
        unmet_terms = [[term for term in terms if not _contains(path, term)] for path in paths]
        # The bank that lacks least always gets a slot, and gains a token each step. So only a
        # logits processor can leave every beam incomplete at the limit, where they must then end.
        any_complete = any(
            not unmet and total > -math.inf
            for unmet, total in zip(unmet_terms, beams.sums[row], strict=True)
        )
        must_end = beams.limit[row] == beams.step[row] and not any_complete
        banks: dict[int, list[Move]] = collections.defaultdict(list)
        for parent, (path, unmet) in enumerate(zip(paths, unmet_terms, strict=True)):
            relevant, everything = set(itertools.chain(*unmet)), sum(map(len, unmet))
            for token, total in dict(zip(tokens[parent], totals[parent], strict=True)).items():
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
