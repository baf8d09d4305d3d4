"""Split a line into sentences, or into parts that fit the model at the most natural places."""

import re

from nmt.data.codec import Codec
from nmt.languages import language_of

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


def split_sentences(line: str, language: str | None) -> list[str]:
    import sentencex

    sentences = map(str.strip, sentencex.segment(language_of(language or "en"), line))
    return [sentence for sentence in sentences if sentence]


def split_to_fit(
    line: str, codec: Codec, max_tokens: int, tag: str = ""
) -> list[tuple[str, list[int]]]:
    """Consecutive parts of `line` with their ids, each of at most `max_tokens` with `tag`."""
    line = line.strip()
    (ids,) = codec.encode([tagged := f"{tag} {line}".lstrip()])
    if len(ids) <= max_tokens or len(line) <= 1:
        return [(tagged, ids)] if ids and line else []
    cut = _best_cut(line)
    return [
        part
        for half in (line[:cut], line[cut:])
        for part in split_to_fit(half, codec, max_tokens, tag)
    ]


def _best_cut(line: str) -> int:
    middle = len(line) // 2
    for boundary in _BOUNDARIES:
        cuts = [match.end() for match in boundary.finditer(line) if match.end() < len(line)]
        # Cuts near an end do little, and could make the recursion as deep as the line is long.
        if cuts := [cut for cut in cuts if abs(cut - middle) <= 0.45 * len(line)]:
            return min(cuts, key=lambda cut: abs(cut - middle))
    return middle
