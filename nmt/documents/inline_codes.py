"""This module defines a text with markup, as every format hands it over and gets it back.

Such a text is a list of pieces: strings for text, and a `Code` for anything else. A translation has
new strings but the very same codes, each once, so no format needs to know how they were placed.
"""

import enum
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import regex

from nmt import limits
from nmt.documents.syntax import UNDECLARED, Syntax
from nmt.text.scripts import IDEOGRAPHIC, RUN_ON

_PROSE = regex.compile(
    rf"(?:\b[\p{{L}}\p{{M}}'’]++,? ){{3}}\p{{L}}|(?:{IDEOGRAPHIC}|{RUN_ON}){{6}}"
)


class Role(enum.Enum):
    OPEN = enum.auto()  # An OPEN and its CLOSE go around the translation of what they enclosed.
    CLOSE = enum.auto()
    WORD = enum.auto()  # A WORD is a placeholder for a word, such as a variable or a URL.
    MARK = enum.auto()  # A sentence reads the same without a MARK, such as an image or a bookmark.
    SPACE = enum.auto()  # A SPACE stands for a space in a sentence, as a wrapped line's end does.
    BREAK = enum.auto()  # No sentence goes on across a BREAK.
    LINE = enum.auto()  # A LINE acts as a SPACE or as a BREAK, depending on the lines around it.
    SOFT_LINE = enum.auto()  # A SOFT_LINE is a LINE where writers wrap freely, as in Markdown.


@dataclass(frozen=True, eq=False)
class Code:
    role: Role
    native: Any  # The format writes the code back from this value.
    # An OPEN or a CLOSE without a name is sure to be well nested. One with a name pairs with
    # another of that name if it can, and is otherwise a MARK.
    name: str = ""
    is_text: bool = False  # Such a code was found within a string, and goes back into one.
    number: str | None = None  # A number's placeholder has its value here, or "" if any will do.
    keeps_order: bool = False  # Such codes must not swap places: each %s takes the next argument.
    aside: str = ""  # An OPEN has "hidden" or "struck" here if it does that to its words.


Piece: TypeAlias = str | Code


@dataclass(frozen=True, eq=False)
class Unit:
    """A unit is a text that is translated by itself, such as a paragraph, a message or a cell."""

    pieces: Sequence[Piece]
    place: str  # Messages name the unit by its place, such as "line 12".
    syntax: Syntax = UNDECLARED  # The file may declare the directives and escapes of its strings.
    accelerators: str = ""  # These characters may mark a keyboard shortcut, as & does in &File.
    count: int | None = None  # If the unit is a plural form, this number takes that form.
    is_literal: bool = False  # The reader sees the text as it is, so &amp; and %% are no escapes.
    may_copy_codes: bool = True  # If not, an ICU plural gets no branch that its source lacks.
    context: str = ""  # A memory's pair with this context wins over those with another.


def joined(pieces: Iterable[Piece]) -> list[Piece]:
    """Return the pieces with neighbouring strings joined, and without empty strings."""
    result: list[Piece] = []
    for is_text, run in itertools.groupby(pieces, lambda piece: isinstance(piece, str)):
        own = list(run)
        result += filter(None, [text_of(own)]) if is_text else own
    return result


def written(pieces: Iterable[Piece], escape: Callable[[str], str] = str) -> str:
    """Join the pieces into one string, for a format whose codes hold their own source text."""
    return "".join(escape(each) if isinstance(each, str) else each.native for each in pieces)


def text_of(pieces: Iterable[Piece]) -> str:
    return "".join(each for each in pieces if isinstance(each, str))


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def looks_like_prose(text: str) -> bool:
    """Tell prose from a name, a path or code, where the format does not: prose has four words."""
    return bool(_PROSE.search(text))


def partners(pieces: Iterable[Piece]) -> dict[Code, Code]:
    """Map each OPEN to its CLOSE, if it has one. These pairs are well nested."""
    stack: list[Code] = []
    found = {}
    for code in (each for each in pieces if isinstance(each, Code)):
        if code.role is Role.OPEN:
            stack.append(code)
        elif code.role is Role.CLOSE and not code.name:
            while (opening := stack.pop()).name:
                pass
            found[opening] = code
        elif code.role is Role.CLOSE:
            for depth, opening in enumerate(reversed(stack[-limits.INLINE_DEPTH :]), 1):
                if opening.name == code.name:
                    found[opening] = code
                    del stack[-depth:]
                if opening.name in ("", code.name):
                    break
    return found


def with_verbatim_elements(
    pieces: Sequence[Piece], is_verbatim: Callable[[Code], bool], escape: Callable[[str], str]
) -> list[Piece]:
    """Make one placeholder of an element such as <kbd>Enter</kbd>. Each `native` is a string."""
    closings, result, rest = partners(pieces), list[Piece](), iter(pieces)
    for piece in rest:
        if isinstance(piece, Code) and piece in closings and is_verbatim(piece):
            inner = written(iter(rest.__next__, closings[piece]), escape)
            role = Role.MARK if piece.aside else Role.WORD
            piece = Code(role, piece.native + inner + closings[piece].native)
        result.append(piece)
    return result
