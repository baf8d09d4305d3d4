"""Carry people's corrections of an output over to its next version.

This is a three-way merge of nmt's last output, the file as people left it, and the new output.
It works on sentences and not on lines, since one line may hold a whole paragraph or page.
"""

import itertools
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import regex
from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from nmt.documents.html_elements import BLOCK
from nmt.documents.known import StoredDraft
from nmt.documents.memory import key_of

# A part ends with a sentence, a line, a cell, a block's tag, a heading's marks or its anchor.
_END = regex.compile(
    rf"""(?: \p{{Sentence_Terminal}} (?:[\p{{Pf}}\p{{Pi}}"')*_]|</\w+>)*+ (?=\s) | [。！？\n|]
    | </?(?:{"|".join(sorted(BLOCK))})\b[^<>]*> | (?<![^\n])\#+(?=\ ) | "></a> ) \s*+""",
    regex.VERBOSE,
)
_WRAPPED = re.compile(r"[\w,] *\n *\Z")
_PIECE = regex.compile(r"\w+|\s+|.", regex.DOTALL)
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\w+")
_FEWEST_WORDS = 3  # A shorter part is not looked for within other sentences.
_LEAST_SIMILARITY = 60

Span = tuple[int, int]


class Corrections:
    def __init__(self, written: str, corrected: str) -> None:
        self._parts, theirs = _parts(written), _parts(corrected)
        self._changed: dict[int, str] = {}  # This maps a part's index to its corrected text.
        self._inserted: dict[int, str] = {}  # Each text stands before the part with its index.
        for ours, new in _hunks(self._parts, theirs):
            self._read(ours, "".join(theirs[new.start : new.stop]))

    def __len__(self) -> int:
        return len(self._changed) + len(self._inserted)

    def _read(self, indices: range, corrected: str) -> None:
        """Divide the corrected text among the parts that it replaces, word by word."""
        if not indices:
            self._inserted[indices.start] = corrected
            return
        ours = [(n, piece) for n in indices for piece in _PIECE.findall(self._parts[n])]
        theirs, texts = _PIECE.findall(corrected), dict.fromkeys(indices, "")
        for kind, start, end, first, last in _opcodes([p for _, p in ours], theirs):
            if kind == "insert":
                texts[ours[max(0, start - 1)][0]] += "".join(theirs[first:last])
            for (index, _), piece in zip(ours[start:end], theirs[first:last], strict=False):
                texts[index] += piece
        self._changed |= {n: text for n, text in texts.items() if text != self._parts[n]}

    def corrected_among(self, drafts: Mapping[str, StoredDraft]) -> set[str]:
        """Return the sentences whose drafts were corrected: those that share the most words."""
        parts = [self._parts[n] for n, new in self._changed.items() if self._is_reworded(n, new)]
        words = [set(_WORD.findall(part)) for part in parts]
        holders: dict[str, list[str]] = {word: [] for own in words for word in own}
        for sentence, draft in drafts.items() if parts else ():
            for word in holders.keys() & _WORD.findall(draft.text):
                holders[word].append(sentence)
        found = set()
        for own in words:
            if shared := Counter(sentence for word in own for sentence in holders[word]):
                found.add(max(shared, key=lambda each: (shared[each], -len(drafts[each].text))))
        return found

    def applied_to(self, text: str) -> tuple[str, list[int]]:
        """Return the corrected text, and the old lines of the corrections that do not fit it."""
        parts = _parts(text)
        starts = list(itertools.accumulate(map(len, parts), initial=0))
        same: dict[int, int] = {}
        place = {len(self._parts): len(parts)}  # This says where each old part's neighbours went.
        for kind, start, end, first, last in _opcodes(
            *(map(str.strip, p) for p in (self._parts, parts))
        ):
            for index in range(start, end):
                place[index] = min(first + index - start, last)
                same |= {index: place[index]} if kind == "equal" else {}
        new_ones = {*range(len(parts))} - {*same.values()}
        free = _runs(sorted(new_ones), starts)

        edits = [(starts[place[n]], starts[place[n]], new) for n, new in self._inserted.items()]
        lost = []
        for index, new in self._changed.items():
            old = self._parts[index]
            if index in same:
                start, own = starts[same[index]], parts[same[index]]
                keeps_spacing = _spacing(old) == _spacing(new)
                end = start + len(own.rstrip() if keeps_spacing else own)
                edits.append((start, end, new.rstrip() if keeps_spacing else new))
            elif len(found := self._moved(index, text, free, starts)) == 1:
                edits.append((*found[0], new.strip()))
            elif self._is_reworded(index, new) and not (new.strip() and _places(new, text, free)):
                lost.append(index)
        result, position = [], 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            result += [text[position : max(position, start)], new]
            position = max(position, end)
        lines = list(itertools.accumulate((each.count("\n") for each in self._parts), initial=1))
        return "".join([*result, text[position:]]), [lines[index] for index in lost]

    def _moved(
        self, index: int, text: str, within: Sequence[Span], starts: Sequence[int]
    ) -> list[Span]:
        """Find an old part in the new text. One that began a sentence must still begin one."""
        part = self._parts[index]
        goes_on = index and _WRAPPED.search(self._parts[index - 1])
        found = _places(part, text, within) if part.strip() else []
        return [each for each in found if goes_on or starts[bisect(starts, each[0]) - 1] == each[0]]

    def _is_reworded(self, index: int, new: str) -> bool:
        return key_of(new) != key_of(self._parts[index])


def _parts(text: str) -> list[str]:
    edges = dict.fromkeys([0, *(end.end() for end in _END.finditer(text)), len(text)])
    return [text[start:end] for start, end in itertools.pairwise(edges)]


def _spacing(part: str) -> str:
    return part[len(part.rstrip()) :]


def _opcodes(old: Iterable[str], new: Iterable[str]) -> list:
    # The hint lets the search stay near the diagonal, so its cost is about linear.
    return Levenshtein.opcodes(list(old), list(new), score_hint=64).as_list()


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[range, range]]:
    """Yield each run of differences, as the indices on either side."""
    for is_same, run in itertools.groupby(_opcodes(old, new), lambda each: each[0] == "equal"):
        if not is_same:
            own = list(run)
            yield range(own[0][1], own[-1][2]), range(own[0][3], own[-1][4])


def _runs(indices: Sequence[int], starts: Sequence[int]) -> list[Span]:
    """Return the range of offsets of each run of neighbouring parts."""
    runs = itertools.groupby(enumerate(indices), lambda each: each[1] - each[0])
    return [(starts[own[0][1]], starts[own[-1][1] + 1]) for own in (list(run) for _, run in runs)]


def _places(part: str, text: str, within: Sequence[Span]) -> list[Span]:
    """Find a part that has moved, or whose lines are wrapped anew."""
    words = r"\s+(?:> *)*".join(map(re.escape, part.split()))
    is_short = len(_WORD.findall(part)) < _FEWEST_WORDS
    pattern = re.compile(
        rf"(?m)(?:^|(?<=[#|] )|(?<=>)){words}(?= *(?:$|[|<]))" if is_short else words
    )
    return [found.span() for span in within for found in pattern.finditer(text, *span)]


def corrected_pairs(
    units: Sequence[Sequence[Sequence[str]]], edited: Sequence[Sequence[str]]
) -> Iterator[list[str]]:
    """Yield each source with its corrected translation, in a format that is not text.

    Each of `units` has its sentences with their translations. Each of `edited` has its sentences.
    """
    before = [" ".join(translation for _, translation in unit) for unit in units]
    after = [" ".join(sentences) for sentences in edited]
    for ours, theirs in _hunks([*map(key_of, before)], [*map(key_of, after)]):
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
                if key_of(old) != key_of(new):
                    yield [source, new]
