"""Take a text with markup apart into words, sentences and a tree of codes.

Positions count words. Gap n lies before word n, so a text of n words has gaps 0 to n.
"""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nmt import limits
from nmt.documents.inline_codes import Code, Piece, Role, partners
from nmt.documents.line_wrapping import BULLET, End, within_sentences
from nmt.errors import NmtError
from nmt.text.scripts import space_between
from nmt.text.sentences import best_cut, sentence_ends
from nmt.text.words import Span, word_spans

WHITE = (Role.SPACE, Role.BREAK, Role.LINE, Role.SOFT_LINE)

OBJECT = "\N{OBJECT REPLACEMENT CHARACTER}"
_LIKE_A_NAME = "Anna"  # The sentence splitter sees this name in place of a placeholder.
_LONGEST_SENTENCE = 1000  # A sentence with more characters than this is cut.
_LINE_ENDS = {Role.LINE: End.HARD, Role.SOFT_LINE: End.SOFT}


class Word(NamedTuple):
    text: str
    space: str  # This white space stands before the word.
    code: Code | None = None  # Only a placeholder has a code.


class Group(NamedTuple):
    """A group holds codes that stand in one gap and enclose no words. They stay together."""

    gap: int
    codes: list[Code]
    before_space: int  # This many of the codes touch the word before.


@dataclass(eq=False)
class Tag:
    opening: Code | None  # The root, which spans the whole text, has no codes.
    closing: Code | None
    start: int
    end: int
    children: list["Tag | Group"] = field(default_factory=list)

    def codes(self) -> Iterator[Code]:
        yield from filter(None, [self.opening])
        for child in self.children:
            yield from child.codes if isinstance(child, Group) else child.codes()
        yield from filter(None, [self.closing])


class Passage:
    def __init__(self, pieces: Sequence[Piece], language: str, place: str) -> None:
        self.words, self.gaps = _words_and_gaps(pieces)
        breaks = self._breaks(language)
        edges = [*self._sentence_starts(breaks, language), len(self.words)]
        self.sentences = list(itertools.starmap(range, itertools.pairwise(edges)))
        # Some people put two spaces after a sentence, and those are kept too.
        breaks += [start for start in edges[:-1] if self.words[start].space not in ("", " ")]
        self.root = self._tree(partners(pieces), set(breaks), place)

    def has_codes_within(self, sentence: range) -> bool:
        return any(isinstance(piece, Code) for gap in sentence[1:] for piece in self.gaps[gap])

    def _breaks(self, language: str) -> list[int]:
        """Return the gaps that no sentence crosses, including the text's start and end."""
        paragraphs: list[dict[int, End]] = [{}]  # Each paragraph maps gaps to their line ends.
        edges = [0]
        for gap in range(1, len(self.words)):
            roles = [piece.role for piece in self.gaps[gap] if isinstance(piece, Code)]
            ends = [_LINE_ENDS[role] for role in roles if role in _LINE_ENDS]
            if Role.BREAK in roles or ends.count(End.HARD) > 1:
                edges.append(gap)
                paragraphs.append({})
            elif ends:
                paragraphs[-1][gap] = End.HARD if End.HARD in ends else End.SOFT
        edges += [len(self.words)] if self.words else []
        breaks = list(edges)
        for (start, end), own in zip(itertools.pairwise(edges), paragraphs, strict=False):
            if not own:
                continue
            lines = [_as_a_line(self.words[a:b]) for a, b in itertools.pairwise([start, *own, end])]
            goes_on = within_sentences(lines, list(own.values()), language)
            breaks += [gap for gap, is_within in zip(own, goes_on, strict=True) if not is_within]
        return sorted(breaks)

    def _sentence_starts(self, breaks: list[int], language: str) -> Iterator[int]:
        for start, end in itertools.pairwise(breaks):
            words = [w._replace(text=_LIKE_A_NAME) if w.code else w for w in self.words[start:end]]
            text, spans = spelt_out(words)
            offsets = [0, *sentence_ends(text, language)]
            if bullet := BULLET.match(text):  # Models often drop a bullet, so it is set apart.
                offsets.append(bullet.end())
            ends = itertools.pairwise([*sorted(offsets), len(text)])
            offsets += [cut for each in ends for cut in _cuts_to_fit(text, *each, language)]
            word_starts = [span.start for span in spans]
            found = {bisect.bisect_left(word_starts, offset) for offset in offsets}
            yield from (start + word for word in sorted(found - {len(spans)}))

    def _tree(self, closings: dict[Code, Code], breaks: set[int], place: str) -> Tag:
        gap_of = {code: n for n, gap in enumerate(self.gaps) for code in gap}
        stack = [Tag(None, None, 0, len(self.words))]
        for number, gap in enumerate(self.gaps):
            loose: list[Piece] = []
            for piece in gap:
                closing = closings.get(piece) if isinstance(piece, Code) else None
                opens = closing is not None and gap_of[closing] > number
                if not opens and piece is not stack[-1].closing:
                    loose.append(piece)
                    continue
                stack[-1].children += _grouped(loose, number, number in breaks)
                loose = []
                if closing and isinstance(piece, Code):
                    stack.append(Tag(piece, closing, number, gap_of[closing]))
                    stack[-2].children.append(stack[-1])
                else:
                    stack.pop()
                if len(stack) > limits.INLINE_DEPTH:
                    raise NmtError(
                        f"{place}: markup is nested over {limits.INLINE_DEPTH} deep. Simplify it."
                    )
            stack[-1].children += _grouped(loose, number, number in breaks)
        return stack[0]


def _as_a_line(words: Sequence[Word]) -> str:
    """Join words into a line. A placeholder becomes digits, which have its width but no case."""

    def spelling(code: Code) -> str:
        return "0" * max(4, len(code.native) if isinstance(code.native, str) else 0)

    return as_text(words, spelling)


def _cuts_to_fit(text: str, start: int, end: int, language: str) -> list[int]:
    """Return the offsets at which to cut a sentence that is too long.

    A list may run on for pages without a full stop, and the cost of alignment is quadratic.
    """
    if end - start <= _LONGEST_SENTENCE:
        return []
    cut = start + best_cut(text[start:end], language)
    return [*_cuts_to_fit(text, start, cut, language), cut, *_cuts_to_fit(text, cut, end, language)]


def as_text(words: Sequence[Word], spelling: Callable[[Code], str]) -> str:
    """Join words with single spaces. `spelling` gives each placeholder's text."""
    parts: list[str] = []
    for text, space, code in words:
        parts += [" " if space and parts else "", spelling(code) if code else text]
    return "".join(parts)


def spelt_out(words: Sequence[Word]) -> tuple[str, list[Span]]:
    """Return the words as a text with single spaces, and the span of each word in that text."""
    parts: list[str] = []
    spans, length = [], 0
    for word in words:
        space = " " if word.space and parts else ""
        parts += [space, word.text]
        spans.append(Span(length + len(space), length + len(space) + len(word.text)))
        length = spans[-1].end
    return "".join(parts), spans


def cut_at(spans: Sequence[Span], offsets: Sequence[int]) -> list[Span]:
    """Cut the spans at each of `offsets`, which must be sorted."""
    result: list[Span] = []
    for span in spans:
        start, end = span
        within = offsets[bisect.bisect_right(offsets, start) : bisect.bisect_left(offsets, end)]
        edges = itertools.pairwise([start, *dict.fromkeys(within), end]) if within else None
        result += itertools.starmap(Span, edges) if edges else [span]
    return result


def _words_and_gaps(pieces: Sequence[Piece]) -> tuple[list[Word], list[list[Piece]]]:
    """Split pieces into words and gaps. A gap holds spaces and all codes but placeholders."""
    parts = [in_plain_text(piece) for piece in pieces]
    starts = list(itertools.accumulate(map(len, parts), initial=0))
    text = "".join(parts)
    spans = cut_at(word_spans(text), starts)  # A code within a word divides it.

    words: list[Word] = []
    gaps: list[list[Piece]] = [[]]

    def add_word(word: str, code: Code | None) -> None:
        has_break = any(isinstance(each, Code) and each.role in WHITE for each in gaps[-1])
        space = "".join(each for each in gaps[-1] if isinstance(each, str))
        if has_break and space in ("", " "):  # Chinese may be wrapped within a word.
            space = space_between(words[-1].text, word) if words else " "
        words.append(Word(word, space, code))
        gaps.append([])

    for piece, (start, end) in zip(pieces, itertools.pairwise(starts), strict=True):
        if isinstance(piece, str):
            for span in spans[bisect.bisect(spans, (start, 0)) : bisect.bisect(spans, (end, 0))]:
                gaps[-1] += filter(None, [text[start : span.start]])
                add_word(text[span.start : span.end], None)
                start = span.end
            gaps[-1] += filter(None, [text[start:end]])
        elif piece.role is Role.WORD:
            add_word(OBJECT, piece)
        else:
            gaps[-1].append(piece)
    return words, gaps


def in_plain_text(piece: Piece) -> str:
    if isinstance(piece, str):
        return piece
    return OBJECT if piece.role is Role.WORD else " " if piece.role in WHITE else ""


def _grouped(pieces: list[Piece], gap: int, is_break: bool) -> list[Group]:
    """Group a gap's codes. A break keeps all its spaces; elsewhere the translation has its own."""
    spaces = [index for index, piece in enumerate(pieces) if isinstance(piece, str)]
    before_space = len(pieces)
    if spaces and not is_break:  # Any earlier space stays, to set a mark off from the word before.
        before_space = spaces[-1]
        pieces = pieces[:before_space] + pieces[before_space + 1 :]
    role = Role.BREAK if is_break else Role.MARK
    codes = [Code(role, each, is_text=True) if isinstance(each, str) else each for each in pieces]
    return [Group(gap, codes, before_space)] if codes else []
