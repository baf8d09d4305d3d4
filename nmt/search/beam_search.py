"""Beam search: its choice of moves, the score of a hypothesis, and when a sentence is complete."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nmt.config.settings import SearchConfig
from nmt.data.token_files import Ints
from nmt.search.beams import Beams, Hypothesis, Live, Moves
from nmt.search.top_k import top_k_on_host


def length_penalty(length: int | Ints, config: SearchConfig) -> Any:
    """`length` counts the end-of-sentence token."""
    base = (5 + length) / 6 if config.length_penalty == "gnmt" else length
    return base ** float(config.lenpen)


class BeamStrategy:
    """The most probable moves."""

    def __init__(self, width: int, eos: int) -> None:
        self.width, self.eos = width, eos

    def choose(self, log_probs: Tensor, beams: Beams, live: Live) -> Moves:
        # Each beam can end in one way only, so one more than the width leaves enough that go on.
        totals, tokens = beams.candidates(live, *top_k_on_host(log_probs, self.width + 1))
        sentences, _, each = totals.shape
        totals, tokens = totals.reshape(sentences, -1), tokens.reshape(sentences, -1)
        rows, ends = np.arange(sentences)[:, None], tokens == self.eos
        best = (-totals).argsort(kind="stable")[:, : self.width]

        # A hypothesis may end if that is among the `width` best moves.
        endings = np.full(best.shape, -math.inf, np.float32)
        sentence, rank = ends[rows, best].nonzero()
        if len(sentence):
            move = best[sentence, rank]
            endings[sentence, move // each] = totals[sentence, move]
            totals[ends] = -math.inf
            best = (-totals).argsort(kind="stable")[:, : self.width]
        return Moves(totals[rows, best], best // each, tokens[rows, best], endings)


def record_endings(beams: Beams, moves: Moves, config: SearchConfig) -> None:
    """Add the hypotheses that end with `moves` to their sentences, the best first."""
    for index, slot in zip(*(moves.endings > -math.inf).nonzero(), strict=True):
        step, total = int(beams.step[index]), float(moves.endings[index, slot])
        # A sample that ends at once has the first beam's history.
        history = beams.history[index, slot if step else 0, : step + 1].tolist()
        token_scores = [after - before for before, after in itertools.pairwise([*history, total])]
        score = total / length_penalty(step + 1, config)
        hit_limit = bool(beams.limit[index] == step)
        found = beams.sentences[index].hypotheses
        found.append(Hypothesis(beams.path(index, slot), score, hit_limit, token_scores, slot))
        found.sort(key=lambda hypothesis: -hypothesis.score)
        if len(found) >= config.nbest:
            beams.to_beat[index] = found[config.nbest - 1].score


def are_complete(beams: Beams, config: SearchConfig) -> NDArray[np.bool_]:
    """For each sentence, whether its search can stop."""
    best_live, width = beams.sums.max(1), beams.sums.shape[1]
    done = ~(best_live > -math.inf)  # Also where a damaged model gives NaN.
    if config.draws_samples or beams.to_beat.max() == -math.inf:
        return done
    # A log-probability can only fall, so a live beam's score is at most its present sum over
    # the largest penalty that it could still get.
    penalties = length_penalty(beams.limit + 1, config), length_penalty(beams.step + 1, config)
    done |= beams.to_beat >= best_live / np.maximum(*penalties)
    if config.stop == "first" or width == 1:
        return done | [len(sentence.hypotheses) >= width for sentence in beams.sentences]
    if config.stop == "estimate":
        # It takes a live beam's score as it stands, and compares it with the last of `width`.
        found = [sentence.hypotheses[width - 1 :] for sentence in beams.sentences]
        last = [own[0].score if own else -math.inf for own in found]
        return done | (last >= best_live / length_penalty(beams.step, config))
    return done
