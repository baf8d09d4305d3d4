"""Decide which line ends lie within a sentence.

A model that gets two sentences as one often leaves one of them out. One sentence in two parts only
reads worse. So lines are joined only on evidence: a comma, a later full stop, or lines that end
because they are full.
"""

import enum
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal

import regex

from nmt.text.sentences import sentence_ends

BULLET = regex.compile(r"(?:[-–—•*·>]+|\d{1,2}[.)]|\(?[a-z]\)|\d+(?:\.\d+)+\.?)(?= |$)")

_FIRST_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}]*")
_UNBREAKABLE = regex.compile(r"[^\s\p{ea=Wide}\p{Line_Break=Complex_Context}]+|.")
_COMMAS = tuple(",،、，፣၊")
_QUESTION_OR_CRY = regex.compile(r"[?!？！؟]\P{L}*$")
# These widths are in columns. Text is wrapped at a width between the first and the last.
_NARROWEST, _USUAL_WIDTH, _WIDEST = 30, 60, 120
# A line counts as full at this share of the width, since some programs even their lines out, and
# tags take room that is not seen here.
_NEARLY_FULL = 0.85
# A later full stop joins at most this many lines, where nothing shows that a sentence starts there.
_MOST_LINES, _MOST_LINES_AMONG_STOPS = 3, 8
_WORDS_OF_A_SENTENCE = 4


class End(enum.Enum):
    HARD = enum.auto()  # The reader sees a new line, as in plain text or at a <br>.
    SOFT = enum.auto()  # Writers wrap here as they like, as in Markdown or within a cue.
    CUE = enum.auto()  # Another subtitle cue follows.


def within_sentences(lines: Sequence[str], ends: Sequence[End], language: str) -> list[bool]:
    """For each end between two of the lines, tell whether a sentence goes on across it."""
    if not ends:
        return []
    text, result = _Lines(lines, ends, language), [False] * len(ends)
    for stretch in text.stretches():
        is_one = text.is_one_sentence(stretch)
        for end in stretch:
            result[end] = is_one or text.goes_on_by_itself(end)
    return result


class _Lines:
    """This class holds what is known of each line. End n lies between line n and line n + 1."""

    def __init__(self, lines: Sequence[str], ends: Sequence[End], language: str) -> None:
        self.lines, self.ends = lines, ends
        self.starts = list(map(_start_of, lines))
        # A name is put after each line, so that a stop at its very end is found too.
        stops = [sentence_ends(f"{line} Anna", language) for line in lines]
        self.has_stop = list(map(bool, stops))
        self.is_finished = [len(line) + 1 in own for line, own in zip(lines, stops, strict=True)]
        self.words = set(_FIRST_WORD.findall(" ".join(lines)))
        self.has_full_stop = [
            bool(own) and not _QUESTION_OR_CRY.search(line[: own[0]])
            for line, own in zip(lines, stops, strict=True)
        ]
        self.uses_full_stops = sum(self.has_full_stop) > 1
        self.widths = list(map(_columns, lines))
        self.width = max((each for each in self.widths if each <= _WIDEST), default=0)
        every = range(len(ends))
        goes_on = any(self.starts[end + 1] == "small" and self._is_full(end) for end in every)
        is_exact = len(ends) > 1 and self.width >= _USUAL_WIDTH and self._are_brimful(every)
        self.is_wrapped = End.CUE not in ends and (goes_on or (is_exact and self.has_stop[-1]))

    def stretches(self) -> Iterator[list[int]]:
        """Yield the ends that might lie within one sentence, for each such sentence."""
        stretch: list[int] = []
        for end in range(len(self.ends)):
            may_go_on = self._may_go_on(end)
            if stretch and (self.has_stop[end] or not may_go_on):
                yield stretch
                stretch = []
            if may_go_on and (stretch or not self._is_an_item(end)):
                stretch.append(end)
        if stretch:
            yield stretch

    def is_one_sentence(self, stretch: list[int]) -> bool:
        first, last = stretch[0], stretch[-1] + 1
        is_begun = self.starts[first] == "capital" or self.has_stop[first]
        is_wide = self.width >= _USUAL_WIDTH
        if self.has_stop[last]:
            most = _MOST_LINES_AMONG_STOPS if self.uses_full_stops else _MOST_LINES
            is_near = (self.has_full_stop[last] or self.uses_full_stops) and len(stretch) < most
            are_full = all(map(self._is_full, stretch)) if is_wide else self._are_brimful(stretch)
            return is_begun or is_near or are_full
        starts = {self.starts[end + 1] for end in stretch}
        if is_begun and starts == {"small"}:
            return all(self.ends[end] is End.SOFT or self._is_full(end) for end in stretch)
        # Thai has no full stops, and some people use none. Then only exact wrapping counts.
        is_exact = is_wide and self._are_brimful(stretch)
        return is_exact and len(stretch) > 1 and ("capital" not in starts or self.is_wrapped)

    def goes_on_by_itself(self, end: int) -> bool:
        """Tell whether a sentence crosses this line end, judging only by the lines near it.

        Unless a capital follows, it does so after a comma, and between the two lines of a cue or of
        a Markdown paragraph.
        """
        is_pair = [*self.ends[max(0, end - 1) : end + 2]].count(End.SOFT) == 1
        is_wrap = is_pair and self.ends[end] is End.SOFT
        return self.starts[end + 1] != "capital" and (is_wrap or self.lines[end].endswith(_COMMAS))

    def _may_go_on(self, end: int) -> bool:
        line, following, start = self.lines[end], self.lines[end + 1], self.starts[end + 1]
        if not (line and following) or self.is_finished[end]:
            return False
        if BULLET.match(following) or line.endswith((":", "：")):
            return False
        if start == "small" or (start is None and line.endswith(_COMMAS)):
            return True
        if start == "capital" and not self.is_wrapped and self._starts_a_sentence(end + 1):
            return False
        if self.ends[end] is not End.HARD:
            return True
        # Of two lines, the longer one always looks full, though it may be a title.
        is_telling = self.is_wrapped or self.width >= _USUAL_WIDTH
        return self._is_full(end) and (is_telling or (start is None and len(self.ends) > 1))

    def _starts_a_sentence(self, line: int) -> bool:
        """Tell whether the capital at the start of a line begins a sentence, and not a name.

        It does if the word also occurs in lower case, or if the lines are a list. Two lines that
        could each be a sentence also stay apart, unless the first one is full or lacks the full
        stop that the text's other sentences have. An article or a pronoun, which is a short word in
        most languages, outweighs that lack.
        """
        word = "".join(_FIRST_WORD.findall(self.lines[line])[:1])
        if word.lower() in self.words:
            return True
        are_long = all(len(self.lines[n].split()) >= _WORDS_OF_A_SENTENCE for n in (line - 1, line))
        is_cut = (
            "small" in self.starts[line - 1 : line + 2]
            or self.lines[line - 1].endswith(_COMMAS)
            or (self.width >= _USUAL_WIDTH and self._is_full(line - 1))
        )
        if are_long and not is_cut and word != "I" and (len(word) <= 3 or not self.uses_full_stops):
            return True
        return any(
            self.starts[first : first + 3] == ["capital"] * 3
            and not any(self.has_stop[first : first + 2])
            for first in range(max(0, line - 2), line)
        )

    def _is_an_item(self, line: int) -> bool:
        """Tell whether a line is a single lower-case word, which seldom starts a sentence."""
        return self.starts[line] == "small" and self.lines[line].isalpha()

    def _are_brimful(self, lines: Sequence[int]) -> bool:
        """Tell whether each line is as full as a program that wraps greedily would make it."""
        return all(self._is_full(line, 1) for line in lines)

    def _is_full(self, line: int, share: float = _NEARLY_FULL) -> bool:
        """Tell whether the next word would not have fitted on the line, in `share` of the width."""
        word = _UNBREAKABLE.match(self.lines[line + 1])
        needed = self.widths[line] + 1 + _columns(word[0] if word else "")
        is_wrapped = self.width >= _NARROWEST and max(self.widths[line : line + 2]) <= _WIDEST
        return is_wrapped and needed > share * self.width


def _start_of(line: str) -> Literal["capital", "small"] | None:
    """Return the case of a line's first letter: None for a digit, a caseless script or all caps."""
    word = _FIRST_WORD.search(line)
    if not word or line.isupper():
        return None
    letter = word[0][0]
    # `islower` would not do: all Georgian letters are lower case, even at a sentence's start.
    return "capital" if letter.isupper() else "small" if letter != letter.title() else None


def _columns(text: str) -> int:
    letters = itertools.filterfalse(unicodedata.combining, text)
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in letters)
