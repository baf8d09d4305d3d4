"""Find the wording that people have corrected in a Word document.

Word rewrites a file as it saves it, so only sentences can be compared. A corrected one becomes a
pair of a memory. Its context is its paragraph's place, so it leaves its like elsewhere alone.
"""

from collections.abc import Iterator, Sequence

import regex
from rapidfuzz import fuzz

from nmt.documents.document import Document
from nmt.documents.history import History
from nmt.documents.inline_codes import text_of
from nmt.documents.memory import Pair, key_of
from nmt.documents.versions import Twins, hunks

_NUMBERED_CODE = regex.compile(r"(?<=\{…)\d+")
_LEAST_SIMILARITY = 60

Sentences = Sequence[Sequence[str]]  # Each has its source, its translation and its place.


def paragraphs_of(document: Document) -> list[list[str]]:
    """Return the place and the text of each unit."""
    return [[unit.place, text_of(unit.pieces)] for text in document.texts for unit in text.units]


def sentences_of(document: Document) -> list[list[list[str]]]:
    units = filter(None, document.checked.values())
    return [[[row.source, row.translation, row.place] for row in rows] for rows in units]


def corrections_in(edited: Document, units: Sequence[Sentences]) -> list[Pair]:
    """Return the corrected pairs, and before them all that nmt wrote for their sources."""
    found = [[row.source for row in rows] for rows in edited.checked.values() if rows]
    corrected = list(_corrected_pairs(units, found))
    sources = {pair.source for pair in corrected}
    return [*(Pair(*row) for unit in units for row in unit if row[0] in sources), *corrected]


def at_their_new_places(history: History, document: Document) -> list[list[str]]:
    """Return the history's corrected pairs, each with the place that its paragraph now has."""
    old, new = history.paragraphs, paragraphs_of(document)
    ours, theirs = ([f"{text}\n" for _, text in each] for each in (old, new))
    twins = Twins(ours, theirs, key_of)
    # A paragraph without a twin has been reworded, unless another has taken its place.
    reworded = {n: place for n, place in twins.places.items() if twins.is_new(place)}
    found = (reworded | twins.of).items()
    places = {old[n][0]: new[place][0] for n, place in found if n < len(old) and place < len(new)}
    pairs = (Pair(*each) for each in history.corrected)
    latest = {(pair.source, places.get(pair.context, "")): pair.target for pair in pairs}
    return [[source, target, place] for (source, place), target in latest.items()]


def _corrected_pairs(units: Sequence[Sentences], edited: Sentences) -> Iterator[Pair]:
    before = [" ".join(row[1] for row in unit) for unit in units]
    after = [" ".join(sentences) for sentences in edited]
    for ours, theirs in hunks(map(_as_read, before), map(_as_read, after)):
        for number, index in enumerate(ours):
            if len(ours) == len(theirs):
                twin = theirs[number]
            else:  # Paragraphs were added or removed, so only likeness shows which is which.
                likeness = {each: fuzz.ratio(before[index], after[each]) for each in theirs}
                twin = max(likeness, key=likeness.__getitem__, default=-1)
                if likeness.get(twin, 0) < _LEAST_SIMILARITY:
                    continue
            unit, sentences = [Pair(*row) for row in units[index]], edited[twin]
            if len(unit) != len(sentences):
                yield Pair(" ".join(pair.source for pair in unit), after[twin], unit[0].context)
                continue
            for pair, new in zip(unit, sentences, strict=True):
                if _as_read(pair.target) != _as_read(new):
                    # A text that is read back has its codes numbered in its own order.
                    numbers = iter(_NUMBERED_CODE.findall(pair.target))
                    yield pair._replace(target=_NUMBERED_CODE.sub(lambda _: next(numbers, ""), new))  # noqa: B023


def _as_read(text: str) -> str:
    return key_of(_NUMBERED_CODE.sub("", text))
