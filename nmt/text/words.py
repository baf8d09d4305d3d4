"""Words in any script, and signs that a text is not raw."""

import re
from collections.abc import Sequence

# Scripts without spaces between words, and the characters that one of their words has, roughly.
_UNSPACED_SCRIPTS = [
    (re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]"), 2),  # Chinese, Japanese
    (re.compile("[\u0e00-\u109f\u1780-\u17ff]"), 4),  # Thai, Lao, Tibetan, Burmese, Khmer
]
_ANY_UNSPACED = re.compile("[\u0e00-\u17ff\u3040-\ufaff]")


def is_unspaced(character: str) -> bool:
    return any(script.match(character) for script, _ in _UNSPACED_SCRIPTS)


def count_words(text: str) -> float:
    words: float = len(text.split())
    if not text.isascii() and _ANY_UNSPACED.search(text):
        estimate = sum(len(script.findall(text)) / size for script, size in _UNSPACED_SCRIPTS)
        return max(words, estimate)
    return words


def is_encodable(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def looks_split(lines: Sequence[str]) -> bool:
    """Whether text was cut into subwords, as opposed to raw."""
    return sum("▁" in line or "@@ " in line for line in lines) > len(lines) / 100


def looks_tokenised(lines: Sequence[str]) -> bool:
    return sum(line.endswith(" .") for line in lines) > len(lines) / 2
