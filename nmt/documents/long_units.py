"""Cut a very long unit into parts, since a unit needs some hundred bytes for each character."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from nmt.documents.icu import has_selector
from nmt.documents.inline_codes import Code, Piece, Role, Unit, joined, partners
from nmt.documents.segmentation import in_plain_text
from nmt.text.sentences import sentence_ends

LONGEST = 20_000  # A part has at most this many characters, and at least half as many.


class LongUnit:
    """This class holds a unit's `parts`, which are units too. Most units are their only part."""

    def __init__(self, unit: Unit, language: str) -> None:
        self.parts = [unit]
        self._originals: dict[Piece, Code] = {}  # This maps each stand-in to its code.
        if sum(len(in_plain_text(each)) for each in unit.pieces) <= LONGEST:
            return
        if has_selector(unit.pieces):
            return
        parts = list(_cut(unit.pieces, language))
        part_of = {each: n for n, part in enumerate(parts) for each in part if _is_code(each)}
        stand_ins: dict[Piece, Piece] = {}
        for pair in partners(unit.pieces).items():
            if part_of[pair[0]] != part_of[pair[1]]:
                # No word may move into a hidden text or out of it.
                role = Role.BREAK if pair[0].aside else Role.MARK
                own = {Code(role, code.native): code for code in pair}
                self._originals.update(own.items())
                stand_ins.update((code, stand_in) for stand_in, code in own.items())
        self.parts = [
            dataclasses.replace(unit, pieces=[stand_ins.get(each, each) for each in part])
            for part in parts
        ]

    def joined(self, translations: Sequence[Sequence[Piece]]) -> list[Piece]:
        pieces = itertools.chain(*translations)
        return joined(self._originals.get(each, each) for each in pieces)


def _is_code(piece: Piece) -> bool:
    return isinstance(piece, Code)


def _cut(pieces: Sequence[Piece], language: str) -> Iterator[list[Piece]]:
    texts = list(map(in_plain_text, pieces))
    cuts, part = list(_cuts("".join(texts), language)), list[Piece]()
    starts = itertools.accumulate(map(len, texts), initial=0)
    for piece, text, start in zip(pieces, texts, starts, strict=False):
        position = 0
        within = slice(*(bisect.bisect_left(cuts, start + n) for n in (0, len(text))))
        for cut in (each - start for each in cuts[within]):
            yield [*part, *filter(None, [text[position:cut]])]
            part, position = [], cut
        part.append(text[position:] if isinstance(piece, str) else piece)
    yield part


def _cuts(text: str, language: str) -> Iterator[int]:
    """Yield offsets at sentences' ends where there are any, or else at lines' or words' ends."""
    start = 0
    while len(text) - start > LONGEST:
        start += LONGEST // 2
        window = text[start : start + LONGEST // 2]
        ends = sentence_ends(window, language)
        for space in (r"\n\s*+", r"\s++"):
            ends = ends or [each.end() for each in re.finditer(space, window)]
        start += max(ends, default=len(window))
        yield start
