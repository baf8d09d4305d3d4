"""A line's translation, with all that is known about it."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Translation:
    """A line that was translated in parts has their scores summed, and an end token for each."""

    text: str
    score: float  # What search ranks by: the log-probability over the length penalty.
    tokens: list[str]  # Subwords, and the end-of-sentence token.
    token_scores: list[float]  # Their natural log-probabilities.
    alignment: list[tuple[int, int]] | None = None  # (source word, target word), counting from 0.


def join_parts(
    parts: Sequence[Sequence[Translation]], source_words: Sequence[int], keep: int, by_score: bool
) -> list[Translation]:
    """Whole lines from the alternatives for each part: the best combinations, or else in order."""
    lines, words_before = list(parts[0]), source_words[0]
    for alternatives, words in zip(parts[1:], source_words[1:], strict=True):
        pairs = (
            itertools.product(lines, alternatives)
            if by_score
            else zip(lines, alternatives, strict=False)
        )
        lines = [_joined(first, second, words_before) for first, second in pairs]
        if by_score:
            lines.sort(key=lambda line: -line.score)
        lines, words_before = lines[:keep], words_before + words
    return lines


def _joined(first: Translation, second: Translation, source_words: int) -> Translation:
    space = "" if first.text.endswith(("。", "！", "？")) else " "
    alignment = first.alignment
    if alignment is not None and second.alignment:
        target_words = len(first.text.split()) - (not space)
        alignment = alignment + [(s + source_words, t + target_words) for s, t in second.alignment]
    return dataclasses.replace(
        first,
        text=f"{first.text}{space}{second.text}".strip(),
        score=first.score + second.score,
        tokens=first.tokens + second.tokens,
        token_scores=first.token_scores + second.token_scores,
        alignment=alignment,
    )
