"""Split a line that is too long for the model, at the most natural places."""

import re

from nmt.data.codec import Codec

# Best first: after a sentence, after a clause, between words, anywhere.
_BOUNDARIES = [
    re.compile(r"[.!?…][\"'”»)]*\s+|[。！？]"),
    re.compile(r"[,;:]\s+|[，、；]"),
    re.compile(r"\s+"),
]


def split_to_fit(line: str, codec: Codec, max_tokens: int) -> list[list[int]]:
    """The ids of consecutive parts of `line`, each at most `max_tokens` long."""
    line = line.strip()
    (ids,) = codec.encode([line])
    if len(ids) <= max_tokens or len(line) == 1:
        return [ids] if ids else []
    cut = _best_cut(line)
    return split_to_fit(line[:cut], codec, max_tokens) + split_to_fit(line[cut:], codec, max_tokens)


def _best_cut(line: str) -> int:
    middle = len(line) // 2
    for boundary in _BOUNDARIES:
        cuts = [match.end() for match in boundary.finditer(line) if match.end() < len(line)]
        # Cuts near an end do little, and could make the recursion as deep as the line is long.
        if cuts := [cut for cut in cuts if abs(cut - middle) <= 0.45 * len(line)]:
            return min(cuts, key=lambda cut: abs(cut - middle))
    return middle
