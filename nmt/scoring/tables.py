"""A comparison's figures as tables and as JSON."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nmt.errors import NmtError
from nmt.scoring.comparison import Comparison, Scores
from nmt.scoring.metrics import Likelihood, Score

Rows = list[list[str]]

SIGNIFICANT = 0.05
LEGEND = f"± is a 95% confidence interval, and * marks p < {SIGNIFICANT} against the first system."


def _as_values(scores: Scores) -> dict[str, Any]:
    return {
        name: {"score": s.score, "signature": s.signature, **s.figures}
        for name, s in scores.items()
    }


def _cell(score: Score, baseline: Score) -> str:
    text = f"{score.score:.2f}"
    if "ci" in score.figures:
        text += f" ± {score.figures['ci']:.2f}"
    if (p := score.figures.get("p_value")) is not None:
        # sacreBLEU's tests give their smallest p when there is no difference at all.
        is_significant = p < SIGNIFICANT and score.score != baseline.score
        text += f" (p = {p:.4f}) *" if is_significant else f" (p = {p:.4f})"
    return text


def system_rows(comparison: Comparison, scores: Sequence[Scores]) -> Rows:
    rows = [["System", *(score.name for score in scores[0].values())]]
    named = zip(comparison.systems, scores, strict=True)
    return rows + [
        [system.name, *map(_cell, own.values(), scores[0].values())] for system, own in named
    ]


def length_rows(comparison: Comparison) -> Rows:
    rows: Rows = []
    for label, (count, scores) in comparison.by_length().items():
        header, *body = system_rows(comparison, scores)
        rows = rows or [["Source words", "Sentences", *header]]
        rows += [[label, str(count), *row] for row in body]
    return rows


def _length_records(comparison: Comparison) -> list[dict[str, Any]]:
    return [
        {"source_words": label, "sentences": count, "system": system.name}
        | {name: score.score for name, score in own.items()}
        for label, (count, scores) in comparison.by_length().items()
        for system, own in zip(comparison.systems, scores, strict=True)
    ]


def _sentence_records(comparison: Comparison) -> list[dict[str, Any]]:
    scores = comparison.by_sentence()
    return [
        {"line": index + 1, "system": system.name} | {name: own[name][index] for name in own}
        for index in range(len(comparison.systems[0]))
        for system, own in zip(comparison.systems, scores, strict=True)
    ]


def score_lines(comparison: Comparison, as_json: bool) -> list[str]:
    scores = comparison.scores
    if as_json:
        named = dict(
            zip((s.name for s in comparison.systems), map(_as_values, scores), strict=True)
        )
        return [json.dumps(named if len(scores) > 1 else _as_values(scores[0]))]
    if len(scores) == 1:
        return [f"{score}  {score.signature}" for score in scores[0].values()]
    signatures = [f"{score.name}: {score.signature}" for score in scores[0].values()]
    return [*_aligned(system_rows(comparison, scores)), "", LEGEND, *signatures]


def sentence_lines(comparison: Comparison, as_json: bool) -> list[str]:
    records = _sentence_records(comparison)
    if as_json:
        return list(map(json.dumps, records))
    rows = ((f"{v:.2f}" if isinstance(v, float) else str(v) for v in r.values()) for r in records)
    return list(map("\t".join, [records[0], *rows]))


def length_lines(comparison: Comparison, as_json: bool) -> list[str]:
    if as_json:
        return list(map(json.dumps, _length_records(comparison)))
    return _aligned(length_rows(comparison))


def _aligned(rows: Rows) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def likelihood_lines(
    pairs: Iterable[Likelihood], by_sentence: bool, as_json: bool
) -> Iterator[str]:
    """What `nmt score --log-prob` prints: a line for each pair, or one for all."""
    total = Likelihood()
    for line, pair in enumerate(pairs, 1):
        total += pair
        if by_sentence and as_json:
            per_token = pair.per_token if pair.tokens else None
            yield json.dumps({"line": line, "per_token": per_token, **vars(pair)})
        elif by_sentence:
            yield f"{pair.per_token:.4f}\t{pair.log_prob:.4f}\t{pair.tokens}"
    if by_sentence:
        return
    if not total.tokens:
        raise NmtError("There is no pair to score. Give files with one sentence a line.")
    figures = f"log_prob {total.log_prob:.2f}, tokens {total.tokens:,}"
    values = {"perplexity": {"score": total.perplexity, **vars(total)}}
    yield json.dumps(values) if as_json else f"perplexity = {total.perplexity:.2f} ({figures})"
