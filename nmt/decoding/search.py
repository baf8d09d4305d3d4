"""Batched beam search. Each sentence has its own length limit and stops by itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from nmt.config import SearchConfig
from nmt.decoding.state import DecoderState
from nmt.model.layout import Layout
from nmt.model.transformer import Transformer

Length = TypeVar("Length", int, Tensor)

_BLOCK = 64


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # Without the end-of-sentence id.
    score: float  # Log-probability divided by the length penalty.
    hit_limit: bool


def length_penalty(length: Length, config: SearchConfig) -> Tensor:
    """`length` counts the end-of-sentence token."""
    base = (5 + length) / 6 if config.length_penalty == "gnmt" else length
    return torch.as_tensor(base, dtype=torch.float32) ** config.lenpen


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


@dataclass
class _Beams:
    """The sentences still being searched, one a row."""

    sentence: Tensor  # [rows]: place in the batch.
    limit: Tensor  # [rows]: most tokens that the output may have.
    best: Tensor  # [rows]: score of the best finished hypothesis.
    finished: Tensor  # [rows]: how many hypotheses have finished.
    sums: Tensor  # [rows, beams]: log-probability of each live beam, best first.
    paths: Tensor  # [rows, beams, 1 + steps]: its tokens, after a placeholder for the start.
    parents: Tensor  # [rows, beams]: the beam that it grew from.

    def select(self, rows: Tensor) -> "_Beams":
        return _Beams(*(tensor[rows] for tensor in vars(self).values()))


@torch.inference_mode()
def beam_search(
    model: Transformer,
    source: Tensor,
    layout: Layout,
    banned_ids: Sequence[int],
    config: SearchConfig,
) -> list[Hypothesis]:
    """The best translation found for each sentence of `source`."""
    device, eos = source.device, model.config.tokens.eos_id
    count = len(layout.mask)
    input_lengths = layout.mask.flatten(1).sum(1) - 1
    limit = (config.max_len_a * input_lengths.double() + config.max_len_b).long()
    limit = limit.clamp(max=model.config.architecture.max_positions - 1)
    banned = torch.tensor([i for i in banned_ids if i != eos], dtype=torch.long, device=device)
    state = DecoderState(model, source, layout, config.beam)
    beams = _Beams(
        sentence=torch.arange(count, device=device),
        limit=limit,
        best=torch.full((count,), -math.inf, device=device),
        finished=torch.zeros(count, dtype=torch.long, device=device),
        sums=torch.zeros(count, 1, device=device),  # The first step needs one beam only.
        paths=torch.zeros(count, 1, 1, dtype=torch.long, device=device),
        parents=torch.zeros(count, 1, dtype=torch.long, device=device),
    )
    results = [Hypothesis([], -math.inf, False)] * count

    for step in range(int(limit.max()) + 1):
        log_probs = state.step(beams.paths[:, :, -1], beams.parents)  # [rows, beams, V]
        # Ending at once is never allowed: with a wide beam, an empty line would often win.
        ending = beams.sums + (log_probs[:, :, eos] if step else -math.inf)  # [rows, beams]
        log_probs[:, :, eos] = -math.inf
        log_probs.index_fill_(2, banned, -math.inf)
        candidates = log_probs.add_(beams.sums[..., None]).flatten(1)
        sums, choices = top_k(candidates, config.beam)  # [rows, beams]

        # A hypothesis may end if that is among the `beam` best moves, and must at the limit.
        moves = torch.cat([sums, ending], dim=1)
        cutoff = moves.topk(min(config.beam, moves.size(1))).values[:, -1:]
        at_limit = beams.limit == step
        ends = ((ending >= cutoff) | at_limit[:, None]) & ending.isfinite()
        _record_endings(beams, ending.masked_fill(~ends, -math.inf), step, config, results)
        beams.finished += ends.sum(1)

        vocab_size = log_probs.size(2)
        beams.sums, beams.parents = sums, choices // vocab_size
        history = beams.paths.gather(1, beams.parents[..., None].expand(-1, -1, step + 1))
        beams.paths = torch.cat([history, choices[..., None] % vocab_size], dim=2)

        done = at_limit | _should_stop(beams, step, config)
        leaving = int(done.sum())
        if leaving == len(done):
            break
        if leaving:
            beams = beams.select(state.drop(done))
    return results


def _record_endings(
    beams: _Beams, sums: Tensor, step: int, config: SearchConfig, results: list[Hypothesis]
) -> None:
    """Keep each sentence's best hypothesis that ends now, if it beats the earlier ones."""
    scores, which = (sums / length_penalty(step + 1, config)).max(1)
    rows = (scores > beams.best).nonzero().flatten()
    if len(rows):
        beams.best[rows] = scores[rows]
        paths = beams.paths[rows, which[rows], 1:]
        columns = beams.sentence[rows], paths, scores[rows], beams.limit[rows] == step
        for sentence, *fields in zip(*(column.tolist() for column in columns), strict=True):
            results[sentence] = Hypothesis(*fields)


def _should_stop(beams: _Beams, step: int, config: SearchConfig) -> Tensor:
    if config.stop == "first" or config.beam == 1:
        return beams.finished >= config.beam
    # A log-probability can only fall, so a live beam's score is at most its present sum over
    # the largest penalty that it could still get.
    largest = length_penalty(beams.limit + 1, config).maximum(length_penalty(step + 2, config))
    return beams.best >= beams.sums[:, 0] / largest
