"""This module finds the codes within any format's strings, and restores them after translation."""

import dataclasses
import html
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from nmt.documents import html_elements
from nmt.documents.hidden_text import aside_of_tag
from nmt.documents.icu import has_selector
from nmt.documents.inline_codes import Code, Piece, Role, Unit, joined, partners, text_of, written
from nmt.documents.syntax import Syntax
from nmt.text.scripts import is_unspaced

# Three spaces or more set off a column, as a tab does.
_LINE_END = regex.compile(r"([^\S\r\n\t]{0,2}+[\r\n\t]\s*+| {3}\s*+)")
_TAG_NAME = regex.compile(r"[<\[](/?)([\w:.\-]+)")
_UNNUMBERED = regex.compile(r"%(?!\d+[$:]|[({]).*|\{(?:[:!].*)?\}|~.*")
_NUMERIC = regex.compile(
    r"%.*[diuf]|%L?n|~.*[dD]|.*[:,]\s*(?:d|number|[,.\d]+f)\}"
    r"|.*\b(?:n|num|\w*(?:count|Count|number))\b.*"
)
# Django's translators see a link as %(link)s ... %(end_link)s.
_END_OF = regex.compile(r"(?i)(?<=\W)(?:end|close)_?(?=\w)|_?(?:end|close)(?=[)}])")
_START_OF = regex.compile(r"(?i)(?<=\W)(?:start|open|begin)_?(?=\w)|_?(?:start|open|begin)(?=[)}])")
# These patterns find a shortcut's mark, but not the & of R&D or the _ of user_id or MAX_SIZE.
_ACCELERATORS = {
    "&": regex.compile(r"(?<!\p{Lu}(?=&\p{Lu}))&\p{L}"),
    "_": regex.compile(r"(?<=(?<!\w)(?:\p{Lu}\p{Ll}*(?=_\p{Ll}))?)_\p{L}"),
}
_ARGUMENT_NUMBER = regex.compile(r"(?<=%)\d+\$")
_TOUCHING = regex.compile(r"(^\d+|\d+$|^>|<$)")
_PAIRED_KINDS = {"start": Role.OPEN, "end": Role.CLOSE}
_SYNTAX = ("comment", "tag", "brace", "expression", "statement", "printf", "numbered", "variable")
_CONTEXT = 40  # This many characters on each side are enough to tell where a code ends.


class Message:
    """A message is a unit's pieces, with a code for each placeholder, address, tag or line end."""

    def __init__(self, unit: Unit, pieces: Sequence[Piece]) -> None:
        self.syntax, self.pattern = unit.syntax, unit.syntax.pattern
        self.escapes = dict(unit.syntax.escapes)  # This maps characters to the escapes for them.
        self.kinds: set[str] = set()  # The text has codes of these kinds.
        self.accelerator = ""
        pieces = self._without_accelerator(joined(pieces), unit.accelerators)
        self._is_literal = unit.is_literal
        # If a text has both & and &amp;, then &amp; cannot be its escape for &.
        self._unescaped = set(self.pattern.sub("", text_of(pieces)))
        found = [self._scan(each) if isinstance(each, str) else [each] for each in pieces]
        self.touching: dict[Piece, list[Piece]] = {}  # This maps a merged code to its parts.
        self.pieces = self._merged(_with_roles(joined(itertools.chain(*found)), unit))
        self._source, self.wanted = pieces, self._placeholders(pieces)
        self._directives = unit.syntax.directives_in(text_of(pieces))

        self.has_syntax = bool(unit.syntax.directives) or not self.kinds.isdisjoint(_SYNTAX)
        prose = self.prose = text_of(self.pieces)
        has_printf = "printf" in self.kinds and not unit.is_literal
        if has_printf and unit.syntax.guesses_printf and "%" not in prose:
            self.escapes["%"] = "%%"
        self.forbidden = {mark for mark in "{}<>" if mark not in prose}

    def restored(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Return a translation of `self.pieces` with only the format's own codes left as codes."""
        pieces = self._with_accelerator(
            [self._harmless(each) if isinstance(each, str) else each for each in joined(pieces)]
        )
        pieces = [part for piece in pieces for part in self.touching.get(piece, [piece])]
        parts = [p.native if isinstance(p, Code) and p.is_text else p for p in pieces]
        for index, piece in enumerate(pieces):
            if isinstance(piece, Code) and piece.is_text and self.pattern.fullmatch(piece.native):
                parts[index] = self._set_apart(parts, index)
        return joined(parts)

    def has_lost_any(self, restored: Sequence[Piece]) -> bool:
        """Tell whether the finished text lacks a placeholder, judging by its strings alone."""
        return bool(self.wanted - self._placeholders(restored))

    def is_broken(self, restored: Sequence[Piece]) -> bool:
        """Tell whether the finished text has other directives than its declared syntax allows."""
        return self.syntax.directives_in(text_of(restored)) != self._directives

    def has_the_codes_of(self, translation: str) -> bool:
        """Tell whether somebody's translation has this text's placeholders, and no others."""
        if has_selector(self._source):  # The branches hold prose, and differ by language.
            return has_selector([translation])
        if not any(_ARGUMENT_NUMBER.search(each) for each in self.wanted):
            translation = _ARGUMENT_NUMBER.sub("", translation)  # A translator may reorder them.
        return self._placeholders([translation]) == self.wanted and not self.is_broken(
            [translation]
        )

    def _placeholders(self, pieces: Sequence[Piece]) -> Counter[str]:
        found = (self.pattern.finditer(each) for each in pieces if isinstance(each, str))
        return Counter(m[0] for m in itertools.chain(*found) if m.lastgroup in _SYNTAX)

    def _merged(self, pieces: list[Piece]) -> list[Piece]:
        """Merge placeholders that touch each other or a digit, since their stand-ins would fuse.

        Angle brackets that touch one go with it too, as in <%s>, since many models lack them.
        """

        def is_word(piece: Piece) -> bool:
            if isinstance(piece, Code):
                return piece.role is Role.WORD
            return piece.isdecimal() or piece in ("<", ">")

        divided = (_TOUCHING.split(p) if isinstance(p, str) else [p] for p in pieces)
        result: list[Piece] = []
        for are_words, run in itertools.groupby(filter(None, itertools.chain(*divided)), is_word):
            parts = list(run)
            codes = [each for each in parts if isinstance(each, Code)]
            if are_words and parts[1:] and codes:
                is_text = all(code.is_text for code in codes)
                keeps_order = any(code.keeps_order for code in codes)
                whole = Code(Role.WORD, is_text and written(parts), "", is_text, None, keeps_order)
                self.touching[whole], parts = parts, [whole]
            result += parts
        return joined(result)

    def _scan(self, text: str) -> Iterator[Piece]:
        position = 0
        for match in self.pattern.finditer(text):
            yield from _with_line_ends(text[position : match.start()])
            native, kind, position = match[0], str(match.lastgroup), match.end()
            if native in self.syntax.escapes.values():
                yield native[0]
            elif kind == "escape" and (plain := "%" if native == "%%" else html.unescape(native)):
                is_ambiguous = plain in self._unescaped and plain in "&%"
                is_known = len(plain) == 1 and not (self._is_literal or is_ambiguous)
                if is_known:
                    self.escapes[plain] = native
                yield plain if is_known else Code(Role.WORD, native, is_text=True)
            else:
                self.kinds.add(kind)
                yield _code_for(native, kind)
        yield from _with_line_ends(text[position:])

    def _harmless(self, text: str) -> str:
        """Escape or remove whatever in the model's text would read as a placeholder or a tag."""
        text = "".join(self.escapes.get(character, character) for character in text)
        before = None
        while self.has_syntax and text != before:  # What is left may form a new placeholder.
            before = text
            text = self.pattern.sub(self._unless_made_up, text)
            text = "".join(character for character in text if character not in self.forbidden)
        return text

    def _unless_made_up(self, match: regex.Match[str]) -> str:
        return "" if match.lastgroup in _SYNTAX and match[0] not in self.prose else match[0]

    def _set_apart(self, parts: Sequence[Piece], index: int) -> str:
        """Return a code's text, with a space where a URL or $name would swallow the next word."""
        before = _text_at_start(parts[max(0, index - 1) : index])[-_CONTEXT:]
        after = _text_at_start(parts[index + 1 : index + 3])[:_CONTEXT]
        native = str(parts[index])
        for left, right in (("", ""), ("", " "), (" ", "")):
            start = len(before + left)
            found = self.pattern.finditer(before + left + native + right + after)
            if any(match.span() == (start, start + len(native)) for match in found):
                return left + native + right
        return f" {native} "

    def _without_accelerator(self, pieces: list[Piece], marks: str) -> list[Piece]:
        for mark in marks:
            prose = self.pattern.sub(lambda m: m[0] if m["name"] else " ", text_of(pieces))
            key = _ACCELERATORS[mark].search(prose)
            if key and prose.count(mark) == 1 and text_of(pieces).count(key[0]) == 1:
                self.accelerator = key[0]
                return [p.replace(key[0], key[0][1]) if isinstance(p, str) else p for p in pieces]
        return pieces

    def _with_accelerator(self, pieces: list[Piece]) -> list[Piece]:
        """Put the shortcut's mark on the same letter if the translation has it, or on the first."""
        if not self.accelerator:
            return pieces
        mark, letter = self.accelerator[0], self.accelerator[1]
        for wanted in (rf"\b{letter}", letter, rf"(?i){letter}", r"\p{L}"):
            # The lookahead leaves the letters of an entity such as &amp; alone.
            for index, piece in enumerate(pieces):
                found = isinstance(piece, str) and regex.search(rf"{wanted}(?!\w*;)", piece)
                if found and not is_unspaced(found[0]):
                    text, start = found.string, found.start()
                    marked = text[:start] + mark + text[start:]
                    return [*pieces[:index], marked, *pieces[index + 1 :]]
        return [*pieces, f"({mark}{letter.upper()})"]  # Chinese and Japanese programs do this.


def _text_at_start(pieces: Sequence[Piece]) -> str:
    return text_of(itertools.takewhile(lambda piece: isinstance(piece, str), pieces))


def _with_line_ends(text: str) -> Iterator[Piece]:
    for index, part in enumerate(_LINE_END.split(text)):
        is_single = part.strip(" ") in ("\n", "\r\n")
        role = Role.LINE if is_single else Role.BREAK
        yield Code(role, part, is_text=True) if index % 2 else part


def _code_for(native: str, kind: str) -> Code:
    name, _, side = kind.partition("_")
    if side:
        aside = "struck" if kind == "struck_start" else ""
        return Code(_PAIRED_KINDS[side], native, name, is_text=True, aside=aside)
    if kind == "tag":
        tag = _TAG_NAME.match(native)
        assert tag
        name = tag[2].lower()
        if name in html_elements.VOID or native.endswith("/>"):
            return Code(_role_alone(name), native, is_text=True)
        role, aside = (Role.CLOSE, "") if tag[1] else (Role.OPEN, aside_of_tag(name, native))
        return Code(role, native, f"<{name}", is_text=True, aside=aside)
    if kind in ("symbol", "comment"):
        return Code(Role.MARK, native, is_text=True)
    if kind == "statement":  # No word may move from one branch of a template to another.
        return Code(Role.BREAK, native, is_text=True)
    is_variable = kind in ("printf", "brace", "expression")
    return Code(
        Role.WORD,
        native,
        is_text=True,
        number="" if is_variable and _NUMERIC.fullmatch(native) else None,
        keeps_order=is_variable and bool(_UNNUMBERED.fullmatch(native)),
    )


def _role_alone(element: str) -> Role:
    """Return the role of an unpaired tag. One that HTML lacks is a word, as in "copy <file>"."""
    if element == "br":
        return Role.LINE
    if element in html_elements.BLOCK:
        return Role.BREAK
    return Role.MARK if element in html_elements.PHRASING else Role.WORD


def _with_roles(pieces: list[Piece], unit: Unit) -> list[Piece]:
    """Settle what only the whole text shows: which codes are pairs, and which is the count."""
    changed: dict[Piece, Code] = {}
    variables = [
        each
        for each in pieces
        if isinstance(each, Code) and each.is_text and each.role is Role.WORD
        if each.native[0] in "%{$~"
    ]
    starts: dict[str, Code] = {}
    for code in variables:
        name = _END_OF.sub("", code.native)
        if name != code.native and name in starts:
            start = starts.pop(name)
            changed[start] = dataclasses.replace(start, role=Role.OPEN, name=name)
            changed[code] = dataclasses.replace(code, role=Role.CLOSE, name=name)
        starts[_START_OF.sub("", code.native)] = code
    counter = _counter([each for each in variables if each not in changed], unit.syntax)
    if counter and unit.count is not None:
        changed[counter] = dataclasses.replace(counter, number=str(unit.count))
    pieces = [changed.get(each, each) for each in pieces]

    pairs = partners(pieces)
    paired = {*pairs, *pairs.values()}
    result: list[Piece] = []
    for piece in pieces:
        if not (isinstance(piece, Code) and piece.is_text and piece.name.startswith("<")):
            result.append(piece)
        elif piece not in paired:
            is_shortcode = piece.native.startswith("[")
            role = Role.MARK if is_shortcode else _role_alone(piece.name[1:])
            result.append(dataclasses.replace(piece, role=role))
        else:
            is_block = piece.name[1:] in html_elements.BLOCK
            result += [piece, Code(Role.BREAK, "", is_text=True)] if is_block else [piece]
    return result


def _counter(variables: list[Code], syntax: Syntax) -> Code | None:
    if syntax.counter:
        return next((code for code in variables if code.native == syntax.counter), None)
    numbers = [code for code in variables if code.number is not None]
    return next(iter(numbers), variables[0] if len(variables) == 1 else None)


def counter_in(text: str, syntax: Syntax) -> str | None:
    """Return the placeholder that stands for the number in a plural message's text, if any."""
    pieces = Message(Unit([text], "", syntax, count=1), [text]).pieces
    return next((each.native for each in pieces if isinstance(each, Code) and each.number), None)
