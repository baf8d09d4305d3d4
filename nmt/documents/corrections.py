"""Carry people's corrections of an output over to its next version.

This is a three-way merge of nmt's last output, the file as people left it, and the new output.
It works on sentences and not on lines, since one line may hold a whole paragraph or page.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import regex
from rapidfuzz import fuzz, process
from rapidfuzz.distance import Levenshtein

from nmt.documents.html_elements import BLOCK
from nmt.documents.memory import key_of, prose_of

# A part ends with a sentence, a line, a cell, a block's tag, a bullet, a heading's marks or anchor.
_STOP = r"""\p{Sentence_Terminal} (?:[\p{Pf}\p{Pi}"')*_]|</\w+>)*+"""
_END = regex.compile(
    rf"""(?: {_STOP} (?=\s) | [。！？\n|] | </?(?:{"|".join(sorted(BLOCK))})\b[^<>]*>
    | (?<=(?:^|\n)[\ >]*)(?:\#+|[-*+])(?=\ ) | "></a> ) \s*+""",
    regex.VERBOSE,
)
_ENDS_A_SENTENCE = regex.compile(rf"(?r){_STOP}\s*\Z", regex.VERBOSE)
_WRAPPED = regex.compile(r"(?r)(?<!-->.*)[^\s|]\ *\n\ *\Z")
_STARTS_A_BLOCK = regex.compile(r"[-*+#|] |#|\d+[.)] |```|~~~")
_PIECE = regex.compile(r"\w+|\s+|.", regex.DOTALL)
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[^\W_]+")
_NUMBERED_CODE = regex.compile(r"(?<=\{…)\d+")
_LEAST_SIMILARITY = 60


class _Correction(NamedTuple):
    parts: range  # It replaces these parts of nmt's output. An insertion replaces none.
    text: str


class Corrections:
    def __init__(self, written: str, corrected: str) -> None:
        self._parts, theirs = _parts(written), _parts(corrected)
        self._all: list[_Correction] = []
        self.distance = 0  # This counts the parts that differ.
        for ours, new in _hunks(self._parts, theirs):
            self._all += self._by_sentence(ours, theirs[new.start : new.stop])
            self.distance += max(len(ours), len(new))

    def __len__(self) -> int:
        return sum(map(self._is_reworded, self._all))

    def _by_sentence(self, ours: range, theirs: list[str]) -> list[_Correction]:
        """Divide a run of changes into those of single parts, if it is clear which is which."""
        starts = list(range(len(ours)))
        if 1 < len(ours) < len(theirs):  # An added sentence goes with the one before it.
            found = (
                process.extractOne(self._parts[n], theirs, scorer=fuzz.ratio, score_cutoff=50)
                for n in ours[1:]
            )
            starts = [0, *(each[2] if each else 0 for each in found)]
        if not ours or len(ours) > len(theirs) or starts != sorted(set(starts)):
            return [_Correction(ours, "".join(theirs))]
        spans = zip(ours, itertools.pairwise([*starts, len(theirs)]), strict=True)
        return [_Correction(range(n, n + 1), "".join(theirs[a:b])) for n, (a, b) in spans]

    def corrected_among(self, translations: Mapping[str, str]) -> set[str]:
        """Return the sentences whose translations were corrected: they share the most words."""
        parts = (self._parts[n] for c in self._all if self._is_reworded(c) for n in c.parts)
        words = [set(_WORD.findall(part)) for part in parts]
        holders: dict[str, list[str]] = {word: [] for own in words for word in own}
        for sentence, text in translations.items() if words else ():
            for word in holders.keys() & _WORD.findall(text):
                holders[word].append(sentence)
        found = set()
        for own in words:
            if shared := Counter(sentence for word in own for sentence in holders[word]):
                found.add(max(shared, key=lambda each: (shared[each], -len(translations[each]))))
        return found

    def applied_to(self, text: str) -> tuple[str, list[int]]:
        """Return the corrected text, and the old lines of the corrections that do not fit it."""
        parts = _parts(text)
        twins, places = _twins(self._parts, parts)
        lines = list(itertools.accumulate((each.count("\n") for each in self._parts), initial=1))
        result, inserted, lost = list(parts), dict[int, str](), []
        for correction in self._all:
            ours, new = correction
            own = [twins.get(index, -2) for index in ours]
            if not ours:
                inserted[places[ours.start]] = inserted.get(places[ours.start], "") + new
                continue
            is_whole = own[0] >= 0 and own == list(range(own[0], own[0] + len(own)))
            now = "".join(parts[n] for n in own) if is_whole else ""
            if is_whole and (merged := _merged(self._text_of(ours), new, now)) is not None:
                result[own[0] : own[-1] + 1] = [merged, *[""] * len(own[1:])]
            elif self._is_reworded(correction) and not (new.strip() and new.strip() in text):
                lost.append(lines[ours.start])
        pieces = (inserted.get(number, "") + part for number, part in enumerate([*result, ""]))
        return "".join(pieces), lost

    def _text_of(self, parts: range) -> str:
        return "".join(self._parts[parts.start : parts.stop])

    def _is_reworded(self, correction: _Correction) -> bool:
        return _unwrapped(correction.text) != _unwrapped(self._text_of(correction.parts))


def _parts(text: str) -> list[str]:
    """Divide a text into its parts. A sentence that is wrapped over several lines is one."""
    edges = dict.fromkeys([0, *(end.end() for end in _END.finditer(text)), len(text)])
    parts, lines, before = list[str](), list[str](), ""
    for part in (text[start:end] for start, end in itertools.pairwise(edges)):
        if _STARTS_A_BLOCK.match(part):
            parts += lines
            lines = []
        lines.append(part)
        is_whole = _ENDS_A_SENTENCE.match(part)
        if is_whole or before.startswith("#") or not _WRAPPED.match(part):
            parts += ["".join(lines)] if is_whole else lines
            lines = []
        before = part
    return parts + lines


def _unwrapped(part: str) -> str:
    return key_of(regex.sub(r"(?m)^[ >]+", "", part))


def _wording(part: str) -> str:
    """Return what is left of a part without its markup, its addresses and its spaces."""
    return regex.sub(r"[\s*_]", "", prose_of(part))


def _twins(old: Sequence[str], new: Sequence[str]) -> tuple[dict[int, int], dict[int, int]]:
    """Map each old part to the new one with its wording, and to where its neighbours went."""
    twins, places = dict[int, int](), {len(old): len(new)}
    for kind, start, end, first, last in _opcodes(map(_unwrapped, old), map(_unwrapped, new)):
        for index in range(start, end):
            places[index] = min(first + index - start, last)
            twins |= {index: places[index]} if kind == "equal" else {}
    # Of the others, some have moved, or have other markup.
    by_wording: dict[str, tuple[list[int], list[int]]] = {}
    for side, (parts, taken) in enumerate([(old, twins), (new, {*twins.values()})]):
        for index in (n for n in range(len(parts)) if n not in taken):
            by_wording.setdefault(_wording(parts[index]), ([], []))[side].append(index)
    for wording, (ours, theirs) in by_wording.items():
        if wording and len(ours) == len(theirs):
            twins |= zip(ours, theirs, strict=True)
    return twins, places


def _merged(old: str, corrected: str, new: str) -> str | None:
    """Give a corrected text the markup that its source has now. Return None where they collide."""
    spacing = [each[len(each.rstrip()) :] for each in (old, corrected, new)]
    ending = spacing[2] if spacing[0] == spacing[1] else spacing[1]
    if _unwrapped(old) == _unwrapped(new):
        return corrected.rstrip() + ending
    base, *sides = (_PIECE.findall(each.rstrip()) for each in (old, corrected, new))
    edits = [
        (ours.start, ours.stop, "".join(side[theirs.start : theirs.stop]))
        for side in sides
        for ours, theirs in _hunks(base, side)
    ]
    result, position = list[str](), 0
    for start, end, text in sorted(set(edits)):
        if start < position:
            return None
        result, position = [*result, *base[position:start], text], end
    return "".join([*result, *base[position:], ending])


def _opcodes(old: Iterable[str], new: Iterable[str]) -> list:
    # The hint lets the search stay near the diagonal, so its cost is about linear.
    return Levenshtein.opcodes(list(old), list(new), score_hint=64).as_list()


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[range, range]]:
    """Yield each run of differences, as the indices on either side."""
    for is_same, run in itertools.groupby(_opcodes(old, new), lambda each: each[0] == "equal"):
        if not is_same:
            own = list(run)
            yield range(own[0][1], own[-1][2]), range(own[0][3], own[-1][4])


def corrected_pairs(
    units: Sequence[Sequence[Sequence[str]]], edited: Sequence[Sequence[str]]
) -> Iterator[list[str]]:
    """Yield each source with its corrected translation, in a format that is not text.

    Each of `units` has its sentences with their translations. Each of `edited` has its sentences.
    """
    before = [" ".join(translation for _, translation in unit) for unit in units]
    after = [" ".join(sentences) for sentences in edited]
    for ours, theirs in _hunks([*map(_as_read, before)], [*map(_as_read, after)]):
        for number, index in enumerate(ours):
            if len(ours) == len(theirs):
                twin = theirs[number]
            else:  # Paragraphs were added or removed, so only likeness shows which is which.
                likeness = {each: fuzz.ratio(before[index], after[each]) for each in theirs}
                twin = max(likeness, key=likeness.__getitem__, default=-1)
                if likeness.get(twin, 0) < _LEAST_SIMILARITY:
                    continue
            unit, sentences = units[index], edited[twin]
            if len(unit) != len(sentences):
                yield [" ".join(source for source, _ in unit), after[twin]]
                continue
            for (source, old), new in zip(unit, sentences, strict=True):
                if _as_read(old) != _as_read(new):
                    # A text that is read back has its codes numbered in its own order.
                    numbers = iter(_NUMBERED_CODE.findall(old))
                    yield [source, _NUMBERED_CODE.sub(lambda _: next(numbers, ""), new)]  # noqa: B023


def _as_read(text: str) -> str:
    return key_of(_NUMBERED_CODE.sub("", text))
