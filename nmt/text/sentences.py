"""Where a line's sentences end, and where a long line is best cut."""

import re

from nmt.text.languages import language_of

# Best first: after a sentence, after a clause, between words, anywhere.
_BOUNDARIES = [
    re.compile(r"[.!?…][\"'”»)]*\s+|[。！？]"),
    re.compile(r"[,;:]\s+|[，、；]"),
    re.compile(r"\s+"),
]
_SENTENCE_BREAK = re.compile(r"[^\W\d_]{3}[.!?][\"'”»)]* +[\"'„“«¿¡(]*(\w)|[。！？](\w)")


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
