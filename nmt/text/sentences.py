"""Words and sentences in any script, and signs that a text is not raw."""

import re
from collections.abc import Sequence

from nmt.text.languages import language_of

# Scripts without spaces between words, and the characters that one of their words has, roughly.
_UNSPACED_SCRIPTS = [
    (re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]"), 2),  # Chinese, Japanese
    (re.compile("[\u0e00-\u109f\u1780-\u17ff]"), 4),  # Thai, Lao, Tibetan, Burmese, Khmer
]
_ANY_UNSPACED = re.compile("[\u0e00-\u17ff\u3040-\ufaff]")
# Best first: after a sentence, after a clause, between words, anywhere.
_BOUNDARIES = [
    re.compile(r"[.!?…][\"'”»)]*\s+|[。！？]"),
    re.compile(r"[,;:]\s+|[，、；]"),
    re.compile(r"\s+"),
]
_SENTENCE_BREAK = re.compile(r"[^\W\d_]{3}[.!?][\"'”»)]* +[\"'„“«¿¡(]*(\w)|[。！？](\w)")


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


def looks_like_paragraph(line: str) -> bool:
    """Three sentences or more. Two are common enough in training text."""
    return sum(not "".join(starts).islower() for starts in _SENTENCE_BREAK.findall(line)) > 1


def split_sentences(line: str, language: str) -> list[str]:
    import sentencex

    sentences = map(str.strip, sentencex.segment(language_of(language), line))
    return [sentence for sentence in sentences if sentence]


def best_cut(line: str) -> int:
    """The most natural place near the middle."""
    middle = len(line) // 2
    for boundary in _BOUNDARIES:
        cuts = [match.end() for match in boundary.finditer(line) if match.end() < len(line)]
        # Cuts near an end do little, and could make the recursion as deep as the line is long.
        if cuts := [cut for cut in cuts if abs(cut - middle) <= 0.45 * len(line)]:
            return min(cuts, key=lambda cut: abs(cut - middle))
    return middle
