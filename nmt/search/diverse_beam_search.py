"""Diverse beam search (Vijayakumar et al., 2018) divides the beam into groups that choose in turn.

A token costs a group a penalty for each time that it is among the earlier groups' candidates of
that step. The details are fairseq's, so that a model gives the same lines in both: a group has
twice as many candidates as beams, and the penalties stay in the scores.
"""

import math
from typing import Any

import numpy as np

from nmt.config.sections.search import SearchConfig
from nmt.data.token_files import Ints
from nmt.search.beam_search import BeamStrategy
from nmt.search.beams import Beams
from nmt.search.bookkeeping import Floats, Live, Moves

_NEVER = np.float32(-math.inf)


class DiverseStrategy(BeamStrategy):
    """Beam number n belongs to group n % groups, and `width` is a multiple of the groups."""

    def __init__(self, config: SearchConfig, width: int, eos: int) -> None:
        super().__init__(width, eos)
        self.groups = config.diverse_beam_groups
        self.strength = np.float32(config.diverse_beam_strength)
        self.stops_at_first = config.stop == "first"
        # So many leave the last group enough tokens that none of the earlier groups has taken.
        self.proposals = 2 * width

    def choose(self, gains: Floats, tokens: Ints, beams: Beams, live: Live) -> Moves:
        totals, parents, tokens = self._candidates(gains, tokens, beams, live)
        ends = (tokens == self.eos) & (totals > _NEVER)

        may_end = ends[:, : self.width]
        if self.stops_at_first:  # Only the first `width` hypotheses count, as in fairseq.
            room = np.isneginf(beams.best_scores).sum(1, keepdims=True)
            may_end = may_end & (may_end.cumsum(1) <= room)
        endings, (index, rank) = np.full(may_end.shape, _NEVER), may_end.nonzero()
        endings[index, parents[index, rank]] = totals[index, rank]

        going_on = np.argsort(ends, axis=1, kind="stable")[:, : self.width]
        sums = np.take_along_axis(np.where(ends, _NEVER, totals), going_on, 1)
        parents, tokens = (np.take_along_axis(each, going_on, 1) for each in (parents, tokens))
        return Moves(sums, parents, tokens, endings)

    def _candidates(
        self, gains: Floats, tokens: Ints, beams: Beams, live: Live
    ) -> tuple[Floats, Ints, Ints]:
        """Return the sums, parents and tokens [sentences, candidates] of the possible moves.

        Each group's best move comes first, then each group's second best, and so on.
        """
        sentences, proposals = len(beams), gains.shape[1]
        row_of_beam = np.zeros(beams.sums.shape, np.int64)  # A dead beam's sum hides its row.
        row_of_beam[live.sentence, live.slot] = np.arange(len(live.step))
        index = np.arange(sentences)[:, None]
        uses = np.zeros((sentences, tokens.max() + 1), np.float32)
        found: list[tuple[Any, ...]] = []
        for group in range(self.groups):
            slots = np.tile(np.arange(group, self.width, self.groups), (sentences, 1))
            slots[beams.step == 0, 0] = 0  # All groups grow from a sentence's one first beam.
            rows = row_of_beam[index, slots]
            own = tokens[rows].reshape(sentences, -1)
            penalised = gains[rows].reshape(sentences, -1) - self.strength * uses[index, own]
            totals = beams.sums[index, slots].repeat(proposals, 1) + penalised
            best = np.argsort(-totals, axis=1, kind="stable")[:, : 2 * slots.shape[1]]
            totals, own = totals[index, best], own[index, best]
            np.add.at(uses, (index, own), totals > _NEVER)
            found.append((totals, slots[index, best // proposals], own))
        joined = [np.stack(each, 2).reshape(sentences, -1) for each in zip(*found, strict=True)]
        return joined[0], joined[1], joined[2]
