"""From lines to the segments that are searched, and from their translations back to lines.

A segment is a whole line, unless the line is too long or is translated sentence by sentence.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nmt.text.sentences import best_cut, looks_like_paragraph, split_sentences
from nmt.tokenizers.base import Tokenizer


class Segment(NamedTuple):
    text: str
    ids: list[int]


def cut_line(
    whole: Segment, tokenizer: Tokenizer, max_tokens: int, sentences_in: str | None
) -> tuple[list[Segment], list[str]]:
    """A line's segments and its warnings. `sentences_in` is a language, to split sentences by."""
    tag, text = tokenizer.split_tag(whole.text)
    segments, warnings = [whole] if whole.ids else [], []
    if sentences_in or len(whole.ids) > max_tokens:
        units = split_sentences(text, sentences_in) if sentences_in else [text]
        segments = [
            each for unit in units for each in split_to_fit(unit, tokenizer, max_tokens, tag)
        ]
        if len(segments) > len(units):
            warnings.append(f"over {max_tokens} tokens, so translated in parts")
    elif looks_like_paragraph(whole.text):
        warnings.append(
            "several sentences, of which some may be left out. Try `search.split_sentences`"
        )
    if tokenizer.tags and whole.text and not tag:
        warnings.append(f"no known tag, such as {tokenizer.tags[0]}, names the target language")
    return segments, warnings


def split_to_fit(text: str, tokenizer: Tokenizer, max_tokens: int, tag: str = "") -> list[Segment]:
    """Consecutive parts of `text`, each of at most `max_tokens` with `tag` before it."""
    text = text.strip()
    tagged = f"{tag} {text}".lstrip()
    (ids,) = tokenizer.encode([tagged])
    if len(ids) <= max_tokens or len(text) <= 1:
        return [Segment(tagged, ids)] if ids and text else []
    cut = best_cut(text)
    halves = text[:cut], text[cut:]
    return [each for half in halves for each in split_to_fit(half, tokenizer, max_tokens, tag)]


@dataclass(frozen=True)
class Translation:
    """A line that was translated in parts has their scores summed, and an end token for each."""

    text: str
    score: float  # What search ranks by: the log-probability over the length penalty.
    tokens: list[str]  # Subwords, and the end-of-sentence token.
    token_scores: list[float]  # Their natural log-probabilities.
    alignment: list[tuple[int, int]] | None = None  # (source word, target word), counting from 0.
    warnings: list[str] = field(default_factory=list)  # Why it may not be what you expect.


def join_segments(
    parts: Sequence[Sequence[Translation]], source_words: Sequence[int], keep: int, by_score: bool
) -> list[Translation]:
    """Whole lines from the alternatives for each segment: the best combinations, or in order."""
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
        # Without a space, the second's first word continues the first's last one.
        target_words = len(first.text.split()) - (0 if space else 1)
        alignment = alignment + [(s + source_words, t + target_words) for s, t in second.alignment]
    return dataclasses.replace(
        first,
        text=f"{first.text}{space}{second.text}".strip(),
        score=first.score + second.score,
        tokens=first.tokens + second.tokens,
        token_scores=first.token_scores + second.token_scores,
        alignment=alignment,
        warnings=list(dict.fromkeys(first.warnings + second.warnings)),
    )
