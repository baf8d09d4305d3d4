"""The search loop, and beam search. Each sentence has its own length limit and stops by itself."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nmt.config.settings import SearchConfig
from nmt.data.token_files import Ints
from nmt.model.layout import pack_sentences, to_device
from nmt.model.transformer import Transformer
from nmt.search.beams import Beams, Floats, Hypothesis, Moves, Request, Strategy, to_host, top_k
from nmt.search.constraints import ConstrainedStrategy
from nmt.search.decoder_state import DecoderState, mean_probability
from nmt.search.logits_processors import LogitsProcessors
from nmt.search.sampling import SamplingStrategy


def length_penalty(length: int | Ints, config: SearchConfig) -> Floats:
    """`length` counts the end-of-sentence token."""
    base = (5 + length) / 6 if config.length_penalty == "gnmt" else length
    return np.asarray(base, np.float64) ** config.lenpen  # type: ignore[return-value]


def longest_sentence(models: Sequence[Transformer]) -> int:
    """In tokens, without the end-of-sentence token."""
    return min(model.config.architecture.max_positions for model in models) - 1


@torch.inference_mode()
def search(
    models: Sequence[Transformer],
    requests: Sequence[Request],
    banned_ids: Sequence[int],
    config: SearchConfig,
) -> list[list[Hypothesis]]:
    """For each request, its finished hypotheses: the best first, or samples as they were drawn."""
    device, eos = models[0].device, models[0].config.tokens.eos_id
    source = pack_sentences([request.source for request in requests], eos, device)
    strategy = _strategy(requests, config, eos)
    processors = LogitsProcessors(requests, banned_ids, config, models[0].config.tokens, device)
    states = [DecoderState(model, *source, strategy.width) for model in models]
    limits = [_limit(request, config) for request in requests]
    beams = Beams.start(np.minimum(limits, longest_sentence(models)))
    finished = _Finished(len(requests), strategy.width, config)

    while True:
        predictions = [state.step(beams.paths[:, :, -1], beams.parents) for state in states]
        log_probs = mean_probability(predictions)  # [rows, beams, vocabulary]
        processors(log_probs, beams)
        moves = strategy.choose(log_probs, beams)
        finished.add(beams, moves.endings)
        beams.extend(moves)

        done = finished.are_complete(beams)
        if done.all():
            return finished.in_order()
        if done.any():
            staying = [state.drop(done) for state in states]
            beams = beams.select(staying[0])


def _strategy(requests: Sequence[Request], config: SearchConfig, eos: int) -> Strategy:
    if config.draws_samples:
        return SamplingStrategy(requests, config, eos)
    if any(request.terms for request in requests):
        return ConstrainedStrategy(requests, max(config.beam, config.glossary_beam), eos)
    return BeamStrategy(config.beam, eos)


def _limit(request: Request, config: SearchConfig) -> int:
    imposed = len(request.prefix) + sum(map(len, request.terms))
    return int(config.max_len_a * len(request.source) + config.max_len_b) + imposed


class BeamStrategy:
    """Beam search's choice: the most probable moves."""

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


class _Finished:
    """The hypotheses that have ended, and whether a live one could still beat them."""

    def __init__(self, sentences: int, width: int, config: SearchConfig) -> None:
        self.width, self.config = width, config
        self.hypotheses: list[list[Hypothesis]] = [[] for _ in range(sentences)]
        self.to_beat = np.full(sentences, -math.inf)  # The score of the last of the n best.

    def add(self, beams: Beams, endings: Floats) -> None:
        for row, slot in zip(*np.nonzero(endings > -math.inf), strict=True):
            sentence, total = beams.sentence[row], endings[row, slot]
            ids = beams.paths[row, slot, 1:].tolist()
            token_scores = np.diff(beams.history[row, slot], append=total).tolist()
            hit_limit = bool(beams.limit[row] == beams.step)
            score = float(total / length_penalty(beams.step + 1, self.config))
            found = self.hypotheses[sentence]
            found.append(Hypothesis(ids, score, hit_limit, token_scores, slot))
            found.sort(key=lambda hypothesis: -hypothesis.score)
            if len(found) >= self.config.nbest:
                self.to_beat[sentence] = found[self.config.nbest - 1].score

    def are_complete(self, beams: Beams) -> np.ndarray:
        """For each row, whether its search can stop."""
        config, best_live = self.config, beams.sums.max(1)
        if config.draws_samples:
            return best_live == -math.inf
        # A log-probability can only fall, so a live beam's score is at most its present sum over
        # the largest penalty that it could still get.
        penalties = length_penalty(beams.limit + 1, config), length_penalty(beams.step + 1, config)
        hopeless = self.to_beat[beams.sentence] >= best_live / np.maximum(*penalties)
        if config.stop == "first" or self.width == 1:
            return hopeless | [len(self.hypotheses[each]) >= self.width for each in beams.sentence]
        if config.stop == "estimate":
            # It takes a live beam's score as it stands, and compares it with the last of `width`.
            found = [self.hypotheses[each][self.width - 1 :] for each in beams.sentence]
            last = [own[0].score if own else -math.inf for own in found]
            return hopeless | (last >= best_live / length_penalty(beams.step, config))
        return hopeless

    def in_order(self) -> list[list[Hypothesis]]:
        if self.config.draws_samples:
            return [sorted(found, key=lambda each: each.slot) for found in self.hypotheses]
        return self.hypotheses
