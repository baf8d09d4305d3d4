"""Handle ICU messages: "You have {n, plural, one {# file} other {# files}} left."

Each way to read the message is translated as a whole sentence, with a branch for each plural
category of the target language. What all the translations share is then moved out of the branches.
Java's "{0,choice,0#no files|1<{0} files}" is handled alike, and keeps the branches that it has.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nmt import limits
from nmt.documents.inline_codes import Code, Piece, Role, Unit, joined
from nmt.documents.plurals import (
    CATEGORIES,
    cldr_rule,
    example_of,
    numbers_by_form,
    where_one_is_said,
)
from nmt.errors import NmtError
from nmt.text.placeholders import IN_ANY_TEXT
from nmt.text.words import LARGEST_IN_WORDS

_SELECTOR = re.compile(
    r"\{\s*(?P<name>[\w.]+)\s*,\s*(?P<kind>plural|selectordinal|select|choice)\s*,"
    r"(?:\s*offset:\s*(?P<offset>\d{1,3}))?"
)
_KEY = re.compile(r"\s*(=?[\w-]+)\s*\{")
_LIMIT = re.compile(r"\s*(-?(?:[\d.]+|∞)\s*[#<≤])")  # A branch of Java's choice starts with this.
_END = re.compile(r"\s*\}")
# An apostrophe before a brace or # starts quoted text, and two of them are one.
_SYNTAX = re.compile(r"''|'[{}#][^']*'|[{}#]")
_HAS_ITS_OWN_HASH = re.compile(r"\{\s*[\w.]+\s*,\s*(plural|selectordinal|number)\b")
_A_CODE = "\N{OBJECT REPLACEMENT CHARACTER}"

# Each string is one character, so a match in `_shape` gives indices into the list.
Items = list[Piece]


class Count(NamedTuple):
    """A count is the `native` of the code for the # in a plural's branch."""

    name: str
    has_offset: bool


@dataclass(eq=False)
class Reading:
    """A reading is a variant of a message, without selectors. Its translation replaces `pieces`."""

    pieces: list[Piece]


@dataclass
class _Choice:
    header: str
    count: Count | None
    branches: dict[str, "_Choice | Reading"]


class IcuMessage:
    """This class expands a message into its readings. A text without ICU selectors has just one."""

    def __init__(self, unit: Unit, languages: tuple[str | None, str | None]) -> None:
        self.languages, self.place, pieces = languages, unit.place, unit.pieces
        self.may_copy_codes = unit.may_copy_codes
        self.readings: list[Reading] = []
        items = _items(pieces) if has_selector(pieces) else []
        if not (selector := _first_selector(items)):
            self.readings = [Reading(list(pieces))]
            self.root: _Choice | Reading = self.readings[0]
            return
        self.has_start, self.has_end = selector.match.start() > 0, selector.end < len(items)
        self.doubles_apostrophes = "''" in _shape(items)
        self.is_choice = selector.match["kind"] == "choice"
        self.root = self._expanded(items, depth=0)

    def assembled(self) -> list[Piece]:
        if isinstance(self.root, Reading):
            return self.root.pieces
        words = [self._words(reading.pieces) for reading in self.readings]
        start = _shared_start(words, 1) if self.has_start else 0
        end = _shared_start([each[start:][::-1] for each in words], -1) if self.has_end else 0
        own = (each[start : len(each) - end] for each in words)
        inner = self._written(self.root, dict(zip(self.readings, own, strict=True)), None)
        return joined([*words[0][:start], *inner, *words[0][len(words[0]) - end :]])

    def _expanded(self, items: Items, depth: int) -> "_Choice | Reading":
        if len(self.readings) >= limits.ICU_READINGS or depth > limits.INLINE_DEPTH:
            raise NmtError(
                f"{self.place}: an ICU message can be read in over {limits.ICU_READINGS} ways. "
                "Divide it into several."
            )
        if not (selector := _first_selector(items)):
            self.readings.append(Reading(joined(_unquoted(items))))
            return self.readings[-1]
        match, count = selector.match, None
        branches: dict[str, Items] = selector.branches
        if match["kind"] == "choice":
            own = Count(match["name"], False)
            branches = {k: _with_count(b, own, _example_for(k)) for k, b in branches.items()}
        elif match["kind"] != "select":
            count = Count(match["name"], int(match["offset"] or 0) > 0)
            branches = dict(self._for_target(selector, count))
        before, after = items[: match.start()], items[selector.end :]
        expanded = {k: self._expanded(before + b + after, depth + 1) for k, b in branches.items()}
        return _Choice(match[0], count, expanded)

    def _for_target(self, selector: "_Selector", count: Count) -> Iterator[tuple[str, Items]]:
        """Yield the target's branches, each with the source's text for a number that it covers."""
        branches, offset = selector.branches, int(selector.match["offset"] or 0)
        exact = {key: int(key[1:]) - offset for key in branches if re.fullmatch(r"=\d{1,9}", key)}
        for key, number in exact.items():
            yield key, _with_count(branches[key], count, max(0, number))
        is_ordinal = selector.match["kind"] == "selectordinal"
        source_rule, target_rule = (cldr_rule(each, is_ordinal) for each in self.languages)
        if not target_rule:  # Then the source's categories are the best guess.
            target_rule = source_rule or cldr_rule("en", is_ordinal)
        assert target_rule
        numbers = numbers_by_form(target_rule, without=exact.values())
        for category in (each for each in CATEGORIES if each in numbers or each == "other"):
            if not (self.may_copy_codes or category in branches):
                continue
            own = numbers.get(category, [])
            number = example_of(own, _shows(branches["other"], count))
            text = branches.get(source_rule(number) if source_rule else category, branches["other"])
            one = where_one_is_said(_shape(text))
            if one and own == [0, 1] and not _shows(text, count):
                text = [*text[: one.start], "#", *text[one.stop :]]
            yield category, _with_count(text, count, number)

    def _words(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Return the pieces in ICU's syntax, split into parts that may be moved out of a branch."""
        result: list[Piece] = []
        for piece in joined(pieces):
            if isinstance(piece, Code):
                is_verbatim = isinstance(piece.native, _Verbatim)
                result.append(str(piece.native) if is_verbatim else piece)
                continue
            # The # of a placeholder such as {n, number, #.0} is not prose.
            for part in filter(None, _prose_and_codes(piece)):
                if IN_ANY_TEXT.fullmatch(part):
                    result.append(part)
                    continue
                part = re.sub(r"[{}#]", "", part)
                if self.is_choice:  # Java reads a branch twice, and takes quotes away each time.
                    part = re.sub("'+", "’", re.sub("[|<≤]", "", part))
                elif self.doubles_apostrophes:
                    part = part.replace("'", "''")
                else:  # Before a brace, an apostrophe would start quoted text, as in l'{name}.
                    part = re.sub(r"'+$", "’", part)
                result += re.findall(r"\s+|[\w']+|.", part)
        return result

    def _written(
        self, node: "_Choice | Reading", words: dict[Reading, list[Piece]], count: Count | None
    ) -> Iterator[Piece]:
        """Yield a node in ICU's syntax. `count` is the number that # stands for at this place."""
        if isinstance(node, Reading):
            for piece in words[node]:
                if isinstance(piece, Code) and isinstance(piece.native, Count):
                    yield self._number(piece.native, count)
                else:
                    yield piece
            return
        yield node.header
        for number, (key, branch) in enumerate(node.branches.items()):
            is_limit = _LIMIT.fullmatch(key)
            yield f"{'|' if number else ''}{key}" if is_limit else f" {key} {{"
            yield from self._written(branch, words, node.count)
            yield "" if is_limit else "}"
        yield "}"

    def _number(self, own: Count, innermost: Count | None) -> str:
        if own == innermost or (own.has_offset and innermost is None):
            return "#"
        if own.has_offset:
            raise NmtError(
                f"{self.place}: an ICU plural with an offset stands before another plural. "
                "Divide the message into two."
            )
        return f"{{{own.name}, number}}"


class _Verbatim(str):
    """A code with this `native` is ICU syntax that is written back as it was, such as '{'."""


class _Selector(NamedTuple):
    match: re.Match[str]
    branches: dict[str, Items]
    end: int


def has_selector(pieces: Sequence[Piece]) -> bool:
    return bool(_SELECTOR.search(_shape(pieces)))


def _items(pieces: Sequence[Piece]) -> Items:
    return list(itertools.chain(*(each if isinstance(each, str) else [each] for each in pieces)))


def _shape(items: Sequence[Piece]) -> str:
    return "".join(each if isinstance(each, str) else _A_CODE for each in items)


def _first_selector(items: Items) -> _Selector | None:
    """Parse the first selector. Return None if it is absent, malformed, or crossed by markup."""
    shape = _shape(items)
    if not (match := _SELECTOR.search(shape)):
        return None
    if match["kind"] == "choice":
        return _choice(items, match)
    branches, position = {}, match.end()
    while key := _KEY.match(shape, position):
        if (closing := _closing_brace(shape, key.end())) is None:
            return None
        branches[key[1]], position = items[key.end() : closing], closing + 1
    end = _END.match(shape, position)
    if not end or not all(_nests(each) for each in branches.values()) or not branches:
        return None
    if match["kind"] != "select" and "other" not in branches:
        return None
    return _Selector(match, branches, end.end())


def _choice(items: Items, match: re.Match[str]) -> _Selector | None:
    shape, branches, position = match.string, {}, match.end()
    if (end := _closing_brace(shape, position)) is None:
        return None
    for branch in shape[position:end].split("|"):
        if not (limit := _LIMIT.match(branch)):
            return None
        branches[limit[1]] = items[position + limit.end() : position + len(branch)]
        position += len(branch) + 1
    return _Selector(match, branches, end + 1) if all(map(_nests, branches.values())) else None


def _example_for(limit: str) -> int:
    """Return a number that takes the branch of a choice, such as 1 for "1#" and 13 for "1<"."""
    least = int(found[0]) if (found := re.match(r"\d{1,9}", limit)) else 0
    return least if limit[-1] != "<" and least < 2 else max(least, LARGEST_IN_WORDS) + 1


def _closing_brace(shape: str, start: int) -> int | None:
    depth = 1
    for match in _SYNTAX.finditer(shape, start):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if not depth:
            return match.start()
    return None


def _depths(pieces: Sequence[Piece], direction: int = 1) -> Iterator[int]:
    steps = {Role.OPEN: direction, Role.CLOSE: -direction}
    return itertools.accumulate(
        steps.get(each.role, 0) if isinstance(each, Code) and not each.name else 0
        for each in pieces
    )


def _nests(items: Items) -> bool:
    depths = [0, *_depths(items)]
    return min(depths) == 0 == depths[-1]


def _with_count(branch: Items, count: Count, number: int) -> Items:
    """Return the branch with a code that holds `number` for each # or {name} of this plural."""
    shape, result, position = _shape(branch), list[Piece](), 0
    by_name = re.compile(rf"\{{\s*{re.escape(count.name)}\s*(,\s*number[^{{}}]*)?\}}")
    skipped_until = 0
    for match in _SYNTAX.finditer(shape):
        if (start := match.start()) < max(position, skipped_until):
            continue
        named = by_name.match(shape, start) if shape[start - 1 : start] != "{" else None
        if named or match[0] == "#":
            native = _Verbatim(named[0]) if named else count
            result += [*branch[position:start], Code(Role.WORD, native, number=str(number))]
            position = (named or match).end()
        elif _HAS_ITS_OWN_HASH.match(shape, start):
            skipped_until = _closing_brace(shape, match.end()) or 0
    words = [each for each in branch if isinstance(each, Code) and each.role is Role.WORD]
    if not position and len(words) == 1:  # Angular's number is a placeholder of the format.
        counter = dataclasses.replace(words[0], number=str(number))
        return [counter if each is words[0] else each for each in branch]
    return result + branch[position:]


def _shows(branch: Items, count: Count) -> bool:
    return _with_count(branch, count, 1) != branch


def _unquoted(items: Items) -> Iterator[Piece]:
    position = 0
    for match in _SYNTAX.finditer(_shape(items)):
        if match[0].startswith("'") and _A_CODE not in match[0]:
            yield from items[position : match.start()]
            yield "'" if match[0] == "''" else Code(Role.WORD, _Verbatim(match[0]))
            position = match.end()
    yield from items[position:]


def _prose_and_codes(text: str) -> Iterator[str]:
    position = 0
    for match in IN_ANY_TEXT.finditer(text):
        yield from (text[position : match.start()], match[0])
        position = match.end()
    yield text[position:]


def _shared_start(readings: list[list[Piece]], direction: int) -> int:
    """Count the parts that all readings begin with. A # stays in its branch, and no tag is cut."""
    shared = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*readings, strict=False))
    first = itertools.takewhile(_can_leave_its_branch, (parts[0] for parts in shared))
    depths = _depths(list(first), direction)
    return max((count for count, depth in enumerate(depths, 1) if not depth), default=0)


def _can_leave_its_branch(piece: Piece) -> bool:
    return not (isinstance(piece, Code) and isinstance(piece.native, Count))
