"""Decide which training pairs to drop, and why."""

import re

from nmt.config import CleaningConfig

REASONS = {
    "empty": "a side is empty",
    "not_utf8": "a side is not valid UTF-8",
    "too_long": "a side is longer than cleaning.max_words",
    "length_ratio": "the lengths differ by more than cleaning.max_ratio",
}

# Scripts without spaces between words, and the characters that one of their words has, roughly.
_UNSPACED_SCRIPTS = [
    (re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]"), 2),  # Chinese, Japanese
    (re.compile("[\u0e00-\u109f\u1780-\u17ff]"), 4),  # Thai, Lao, Tibetan, Burmese, Khmer
]
_ANY_UNSPACED = re.compile("[\u0e00-\ufaff]")


def count_words(text: str) -> float:
    words: float = len(text.split())
    if not text.isascii() and _ANY_UNSPACED.search(text):
        estimate = sum(len(script.findall(text)) / size for script, size in _UNSPACED_SCRIPTS)
        return max(words, estimate)
    return words


def reason_to_drop(source: str, target: str, config: CleaningConfig) -> str | None:
    """A key of `REASONS`, or None for a pair to keep."""
    shorter, longer = sorted((count_words(source), count_words(target)))
    if not shorter:
        return "empty"
    try:
        (source + target).encode()
    except UnicodeEncodeError:
        return "not_utf8"
    if config.max_words and longer > config.max_words:
        return "too_long"
    if config.max_ratio and longer > config.max_ratio * shorter:
        return "length_ratio"
    return None
