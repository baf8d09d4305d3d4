"""This module shows a comparison as tables or as JSON."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nmt.errors import NmtError
from nmt.scoring.comparison import Comparison, Scores
from nmt.scoring.metric import Score
from nmt.scoring.metrics import Likelihood

Rows = list[list[str]]

SIGNIFICANT = 0.05
LEGEND = f"± is a 95% confidence interval, and * marks p < {SIGNIFICANT} against the first system."


def as_values(scores: Scores) -> dict[str, Any]:
    return {
        name: {"score": s.score, "signature": s.signature, **s.figures}
        for name, s in scores.items()
    }


def is_significant(score: Score, baseline: Score) -> bool:
    # sacreBLEU's tests give their smallest p when there is no difference at all.
    return score.figures.get("p_value", 1) < SIGNIFICANT and score.score != baseline.score


def score_cell(score: Score, baseline: Score, *, is_brief: bool = False) -> str:
    """Write a score with its interval, any details unless `is_brief`, and a * if significant."""
    parts = [score.rounded(score.score)]
    if (spread := score.figures.get("ci", score.figures.get("standard_deviation"))) is not None:
        parts.append(f"± {score.rounded(spread)}")
    if not is_brief and (seen := score.figures.get("trained_on")):
        parts.append(f"(trained on {seen:,} of the lines)")
    if not is_brief and (p := score.figures.get("p_value")) is not None:
        parts.append(f"(p = {p:.4f})")
    if is_significant(score, baseline):
        parts.append("*")
    return " ".join(parts)


def system_rows(names: Sequence[str], scores: Sequence[Scores]) -> Rows:
    rows = [["System", *(score.name for score in scores[0].values())]]
    return rows + [
        [name, *map(score_cell, own.values(), scores[0].values())]
        for name, own in zip(names, scores, strict=True)
    ]


def length_rows(comparison: Comparison, names: Sequence[str]) -> Rows:
    rows: Rows = []
    for label, (count, scores) in comparison.by_length().items():
        header, *body = system_rows(names, scores)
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
        named = dict(zip(comparison.names, map(as_values, scores), strict=True))
        return [json.dumps(named if len(scores) > 1 else as_values(scores[0]))]
    if len(scores) == 1:
        return [f"{score}  {score.signature}" for score in scores[0].values()]
    signatures = [f"{score.name}: {score.signature}" for score in scores[0].values()]
    return [*aligned(system_rows(comparison.names, scores)), "", LEGEND, *signatures]


def sentence_lines(comparison: Comparison, as_json: bool) -> list[str]:
    records = _sentence_records(comparison)
    if as_json:
        return list(map(json.dumps, records))
    places = {name: own[0].scorer.metric.decimals for name, own in comparison.measurements.items()}
    rows = (
        (f"{v:.{places[key]}f}" if isinstance(v, float) else str(v) for key, v in record.items())
        for record in records
    )
    return list(map("\t".join, [records[0], *rows]))


def length_lines(comparison: Comparison, as_json: bool) -> list[str]:
    if as_json:
        return list(map(json.dumps, _length_records(comparison)))
    return aligned(length_rows(comparison, comparison.names))


def aligned(rows: Rows) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def likelihood_lines(
    pairs: Iterable[Likelihood], by_sentence: bool, as_json: bool
) -> Iterator[str]:
    """Yield the log-probabilities as text: a line for each pair, or one line for all."""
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
