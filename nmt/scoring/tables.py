"""A comparison's figures as rows of text, and as plain values."""

from collections.abc import Sequence
from typing import Any

from nmt.scoring.comparison import Comparison, Scores
from nmt.scoring.result import Score

Rows = list[list[str]]

SIGNIFICANT = 0.05


def as_values(scores: Scores) -> dict[str, Any]:
    return {
        name: {"score": s.score, "signature": s.signature, **s.figures}
        for name, s in scores.items()
    }


def _cell(score: Score) -> str:
    text = f"{score.score:.2f}"
    if "ci" in score.figures:
        text += f" ± {score.figures['ci']:.2f}"
    if (p := score.figures.get("p_value")) is not None:
        text += f" (p = {p:.4f}){' *' * (p < SIGNIFICANT)}"
    return text


def system_rows(comparison: Comparison, scores: Sequence[Scores]) -> Rows:
    rows = [["System", *(score.name for score in scores[0].values())]]
    named = zip(comparison.systems, scores, strict=True)
    return rows + [[system.name, *map(_cell, own.values())] for system, own in named]


def length_rows(comparison: Comparison) -> Rows:
    rows: Rows = []
    for label, (count, scores) in comparison.by_length().items():
        header, *body = system_rows(comparison, scores)
        rows = rows or [["Source words", "Sentences", *header]]
        rows += [[label, str(count), *row] for row in body]
    return rows


def length_records(comparison: Comparison) -> list[dict[str, Any]]:
    return [
        {"source_words": label, "sentences": count, "system": system.name}
        | {name: score.score for name, score in own.items()}
        for label, (count, scores) in comparison.by_length().items()
        for system, own in zip(comparison.systems, scores, strict=True)
    ]


def sentence_records(comparison: Comparison) -> list[dict[str, Any]]:
    scores = comparison.by_sentence()
    return [
        {"line": index + 1, "system": system.name} | {name: own[name][index] for name in own}
        for index in range(len(comparison.systems[0].lines))
        for system, own in zip(comparison.systems, scores, strict=True)
    ]


def aligned(rows: Rows) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
