"""Carry people's corrections of an output over to its next version.

This is a three-way merge of nmt's last output, the file as people left it, and the new output.
It works on sentences and not on lines, since one line may hold a whole paragraph or page.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import regex
from rapidfuzz import fuzz, process

from nmt.documents.html_elements import BLOCK
from nmt.documents.inline_codes import has_letters
from nmt.documents.memory import key_of, prose_of
from nmt.documents.versions import Twins, hunks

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
_ADDED_BLOCK = regex.compile(r"(?s)(?!#).*\n")
_PIECE = regex.compile(r"\w+|\s+|.", regex.DOTALL)
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[^\W_]+")
_NEAR = 3  # Equal markup may shift an addition by this many parts.


class _Correction(NamedTuple):
    parts: range  # It replaces these parts of nmt's output. An insertion replaces none.
    text: str


class Merge(NamedTuple):
    text: str
    kept: int  # This counts the corrections that it has.
    lost: list[int]  # The corrections at these lines of the old output do not fit it.
    in_doubt: list[int]  # At these lines, people and the source have added different texts.


class Corrections:
    def __init__(self, written: str, corrected: str) -> None:
        self._parts, theirs = _parts(written), _parts(corrected)
        self._corrected, self._all = corrected, list[_Correction]()
        self.distance = 0  # This counts the parts that differ.
        for ours, new in hunks(self._parts, theirs):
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
        """Return the sentences whose translations were corrected."""
        return set(self._sources(translations).values())

    def _sources(self, translations: Mapping[str, str]) -> dict[int, str]:
        """Map each corrected part to the sentence whose translation shares the most words."""
        corrected = (n for each in self._all if self._is_reworded(each) for n in each.parts)
        words = {n: set(_WORD.findall(self._parts[n])) for n in corrected}
        holders: dict[str, list[str]] = {word: [] for own in words.values() for word in own}
        for sentence, text in translations.items() if words else ():
            for word in holders.keys() & _WORD.findall(text):
                holders[word].append(sentence)
        found = {}
        for index, own in words.items():
            if shared := Counter(sentence for word in own for sentence in holders[word]):
                found[index] = max(shared, key=lambda x: (shared[x], -len(translations[x])))
        return found

    def applied_to(
        self, text: str, before: Mapping[str, str] = {}, now: Mapping[str, str] = {}
    ) -> Merge:
        """Carry the corrections over to the new output.

        `before` and `now` map the sentences of the two sources to their translations. They show
        where a source has changed though its translation has not.
        """
        parts = _parts(text)
        base, in_doubt = self._with_shared_additions(parts)
        own = self if base == self._parts else Corrections("".join(base), self._corrected)
        arrived = {now[sentence] for sentence in now.keys() - before.keys()}
        sources = own._sources(before).items()
        outdated = {n for n, each in sources if each not in now and before[each] in arrived}
        merged, lost = own._applied_to(parts, outdated)
        return Merge(merged, len(own) - len(lost), own._lines(lost), self._lines(in_doubt))

    def _with_shared_additions(self, new: list[str]) -> tuple[list[str], list[int]]:
        """Give the old output those new lines that the file has already, as a colleague's has.

        Return it with the places where the file and the source have gained different texts.
        """
        gains = self._gains()
        if not gains:
            return self._parts, []
        base, in_doubt, twins = list(self._parts), [], _twins(self._parts, new)
        for ours, theirs in reversed([*hunks(map(_unwrapped, base), map(_unwrapped, new))]):
            if ours or ours.start not in gains:
                continue
            if not any(twins.is_new(n) for n in theirs if _prose([new[n]])):
                continue  # The source has only moved this text.
            lines, start = _added_lines(new, theirs)
            place = ours.start - (theirs.start - start)
            shared, others = _shared(lines, gains[ours.start])
            if _prose(shared):
                base[place:place] = [*shared[:-1], shared[-1].rstrip() + _ending(lines[-1][-1])]
                if place:
                    base[place - 1] = new[start - 1]  # It may end otherwise now.
            if _prose(others) and _prose(gains[ours.start].elements()):
                in_doubt.append(ours.start)
        return base, in_doubt[::-1]

    def _gains(self) -> dict[int, Counter[str]]:
        """Count, for each place of the old output, the parts that people have added near it."""
        gains: dict[int, Counter[str]] = {}
        for ours, text in self._all:
            written, corrected = self._parts[ours.start : ours.stop], _parts(text)
            if len(_prose(corrected)) > len(_prose(written)):
                own = Counter(map(_unwrapped, corrected)) - Counter(map(_unwrapped, written))
                for place in range(ours.start - _NEAR, ours.stop + _NEAR + 1):
                    gains[place] = gains[place] + own if place in gains else own
        return gains

    def _applied_to(self, parts: list[str], outdated: Collection[int]) -> tuple[str, list[int]]:
        twins, text = _twins(self._parts, parts), "".join(parts)
        result, lost = list(parts), []
        for correction in (each for each in self._all if each.parts):
            ours, new = correction
            own = [-2 if index in outdated else twins.of.get(index, -2) for index in ours]
            is_whole = own[0] >= 0 and own == list(range(own[0], own[0] + len(own)))
            now = "".join(parts[n] for n in own) if is_whole else ""
            if is_whole and (merged := _merged(self._text_of(ours), new, now)) is not None:
                result[own[0] : own[-1] + 1] = [merged, *[""] * len(own[1:])]
            elif self._is_reworded(correction) and not (new.strip() and new.strip() in text):
                lost.append(ours.start)
        inserted = dict[int, str]()
        for ours, new in (each for each in self._all if not each.parts):
            # An added block goes with what precedes it. A heading or a sentence goes with the next.
            last = twins.of.get(ours.start - 1, -1)
            if last >= 0 and result[last].endswith("\n") and _ADDED_BLOCK.fullmatch(new):
                result[last] = _followed(result[last], new, _ending(self._parts[ours.start - 1]))
            else:
                place = twins.of.get(ours.start, twins.places[ours.start])
                inserted[place] = inserted.get(place, "") + new
        pieces = (inserted.get(number, "") + part for number, part in enumerate([*result, ""]))
        return "".join(pieces), lost

    def _lines(self, indices: list[int]) -> list[int]:
        lines = list(itertools.accumulate((each.count("\n") for each in self._parts), initial=1))
        return [lines[index] for index in indices]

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


def _twins(old: Sequence[str], new: Sequence[str]) -> Twins:
    twins = Twins(old, new, _unwrapped)
    twins.pair_the_rest(_wording)  # Of the others, some have other markup.
    return twins


def _prose(parts: Iterable[str]) -> list[str]:
    return [part for part in parts if has_letters(_wording(part))]


def _added_lines(parts: Sequence[str], added: range) -> tuple[list[list[str]], int]:
    """Return an addition's sentences if it has nothing else, or else its lines, and its start."""

    def starts_a_line(index: int) -> bool:
        return not index or "\n" in _ending(parts[index - 1])

    start, stop = added.start, added.stop
    if all(map(_ENDS_A_SENTENCE.match, parts[start:stop])):
        return [[part] for part in parts[start:stop]], start
    # A comparison may give a new item's bullet to the item after it.
    while not starts_a_line(start) and parts[start - 1] == parts[stop - 1]:
        start, stop = start - 1, stop - 1
    edges = filter(starts_a_line, range(start + 1, stop)) if starts_a_line(start) else ()
    return [list(parts[a:b]) for a, b in itertools.pairwise([start, *edges, stop])], start


def _shared(lines: Iterable[list[str]], gained: Counter[str]) -> tuple[list[str], list[str]]:
    """Take the lines that people have added too from `gained`. Return them, and the others.

    A line that is only similar is another line, since one word or number may be all that matters.
    """
    shared, others = list[str](), list[str]()
    for line in lines:
        if (own := Counter(map(_unwrapped, _prose(line) or line))) <= gained:
            gained -= own
            shared += line
        else:
            others += line
    return shared, others


def _ending(part: str) -> str:
    return part[len(part.rstrip()) :]


def _followed(part: str, added: str, gap: str) -> str:
    """Put a block after a part, with `gap` between them. The part's own ending goes last."""
    return (
        part.rstrip() + gap + (added.rstrip() + _ending(part) if _ending(added) == gap else added)
    )


def _merged(old: str, corrected: str, new: str) -> str | None:
    """Give a corrected text the markup that its source has now. Return None where they collide."""
    spacing = [_ending(each) for each in (old, corrected, new)]
    ending = spacing[2] if spacing[0] == spacing[1] else spacing[1]
    if _unwrapped(old) == _unwrapped(new):
        return corrected.rstrip() + ending
    base, *sides = (_PIECE.findall(each.rstrip()) for each in (old, corrected, new))
    edits = [
        (ours.start, ours.stop, "".join(side[theirs.start : theirs.stop]))
        for side in sides
        for ours, theirs in hunks(base, side)
    ]
    result, position = list[str](), 0
    for start, end, text in sorted(set(edits)):
        if start < position:
            return None
        result, position = [*result, *base[position:start], text], end
    return "".join([*result, *base[position:], ending])
