"""Cut sentences of any script into stems, which stand for their words in a lexicon.

A stem is the first few letters of a word, without case or accents. So the forms of a word count
together, and a name or a cognate is often the same stem in both languages. In a script without
spaces, a stem starts at every character. A number or a punctuation mark is a stem too.

Whole blocks of text are cut at once with NumPy, since a corpus may have a billion words.
"""

import enum
import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from nmt.lexicon.rows import Floats, Ints, Rows, ranges
from nmt.text.scripts import IDEOGRAPHIC, RUN_ON

MOST_STEMS = 200  # Later stems of a sentence are ignored, since a pair costs the product of both.
_LINES_AT_ONCE = 1000


class Kind(enum.IntEnum):
    """A word is a run of characters of one kind."""

    UNSEEN = 0
    IGNORED = enum.auto()
    SPACE = enum.auto()
    DIGIT = enum.auto()
    LETTER = enum.auto()
    HANGUL = enum.auto()
    SYLLABLE = enum.auto()
    HIRAGANA = enum.auto()
    # From here on, every character starts a stem.
    PUNCTUATION = enum.auto()
    IDEOGRAPH = enum.auto()
    RUN_ON = enum.auto()


# Each kind has a pattern, the most characters in a stem, and a character's length in letters.
# The first pattern that matches decides.
_KINDS = {
    Kind.IGNORED: (r"[\p{Cf}\p{Inherited}--\u200b]|(?=\p{M})[\p{Arabic}\p{Hebrew}]", 0, 0),
    Kind.SPACE: (r"[\s\p{C}\p{Pd}'’‘ʼ་፡]", 0, 0),
    Kind.DIGIT: (r"\p{Nd}", 6, 1),
    Kind.PUNCTUATION: (r"[^\p{L}\p{M}]", 1, 1),
    Kind.HANGUL: (r"\p{Hangul}", 2, 2),
    Kind.SYLLABLE: (r"[\p{Katakana}ー\p{Ethiopic}\p{Cherokee}\p{Canadian_Aboriginal}]", 3, 1.5),
    Kind.HIRAGANA: (r"\p{Hiragana}", 2, 1.5),
    Kind.IDEOGRAPH: (IDEOGRAPHIC, 1, 3),
    Kind.RUN_ON: (rf"(?!\p{{Tibetan}}){RUN_ON}", 3, 1),
    Kind.LETTER: (r".", 5, 1),
}
_PATTERNS = {kind: regex.compile(each[0], regex.VERSION1) for kind, each in _KINDS.items()}
_STEM_SIZES, _WIDTHS = (np.array([_KINDS.get(k, (0, 0, 0))[n] for k in Kind]) for n in (1, 2))
# A punctuation mark of any script becomes the ASCII mark that its Unicode name suggests.
_MARKS = {
    "QUESTION MARK": "?",
    "EXCLAMATION MARK": "!",
    "FULL STOP|DANDA|MARK SHAD|SIGN KHAN|SIGN SECTION": ".",
    "COMMA": ",",
    "SEMICOLON": ";",
    "QUOTATION MARK|CORNER BRACKET": '"',
}
_SAME_SOUND = str.maketrans("kzyj", "ccii")  # These letters often differ between cognates.

# These tables are filled as characters are met.
_kind_of = np.zeros(0x110000, np.uint8)
_plain_form = np.zeros(0x110000, np.uint32)


class Stems(NamedTuple):
    hashes: Rows  # Each sentence has the hashes of its stems. The lowest four bits are the `Kind`.
    lengths: Floats  # This is each sentence's length in letters, and at least 1.


def kinds_of(hashes: Ints) -> Ints:
    return hashes & 15


@functools.cache
def plain_form(character: str) -> str:
    """Return the character without case or accent. Digits and common marks become ASCII."""
    if character.isdecimal():
        return str(int(character))
    if unicodedata.category(character).startswith("P"):
        name = unicodedata.name(character, "")
        return next(
            (mark for names, mark in _MARKS.items() if regex.search(names, name)), character
        )
    if _PATTERNS[Kind.HANGUL].match(character):
        return character
    return unicodedata.normalize("NFD", character.casefold())[0].translate(_SAME_SOUND)


def stems_of(sentences: Sequence[str]) -> Stems:
    starts = range(0, len(sentences) or 1, _LINES_AT_ONCE)
    hashes, lengths = zip(*(_cut(sentences[n : n + _LINES_AT_ONCE]) for n in starts), strict=True)
    return Stems(Rows.joined(hashes), np.concatenate(lengths))


def _cut(sentences: Sequence[str]) -> Stems:
    characters, kinds, line_starts = _characters(sentences)
    is_boundary = np.append(True, kinds[1:] != kinds[:-1])
    starts = np.flatnonzero((is_boundary | (kinds >= Kind.PUNCTUATION)) & (kinds != Kind.SPACE))
    firsts = starts.searchsorted(line_starts)
    counts = np.diff(firsts).clip(max=MOST_STEMS)
    starts = starts[ranges(firsts[:-1], counts)]

    own_kinds = kinds[starts]
    sizes, hashes = _STEM_SIZES[own_kinds], np.zeros(len(starts), np.int64)
    is_inside = np.ones(len(starts), bool)
    for step in range(_STEM_SIZES.max()):
        places = starts + step
        is_inside &= (step < sizes) & (kinds.take(places, mode="clip") == own_kinds)
        hashes = hashes * 1_000_003 + characters.take(places, mode="clip") * is_inside
    lengths = np.add.reduceat(_WIDTHS.astype(np.float32).take(kinds), line_starts[:-1])
    return Stems(Rows.of_sizes(hashes << 4 | own_kinds, counts), lengths.clip(min=1))


def _characters(sentences: Sequence[str]) -> tuple[Ints, Ints, Ints]:
    """Return the plain form and kind of each character that counts, and where each line starts."""
    lines = [unicodedata.normalize("NFKC", line) for line in sentences]
    text = "\n".join([*lines, ""]) or "\n"
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.intp)
    for code in np.flatnonzero(np.bincount(codes[_kind_of[codes] == Kind.UNSEEN])).tolist():
        _plain_form[code] = ord(plain_form(chr(code)))
        _kind_of[code] = next(kind for kind, each in _PATTERNS.items() if each.match(chr(code)))
    characters, kinds = _plain_form[codes], _kind_of[codes]

    # Languages write one number as 8,848 or 8.848 or 8848, so a mark between digits is ignored.
    marks = np.flatnonzero((kinds[:-2] == Kind.DIGIT) & (kinds[2:] == Kind.DIGIT)) + 1
    kinds[marks[np.isin(characters[marks], [ord(","), ord(".")])]] = Kind.IGNORED
    is_kept = kinds != Kind.IGNORED
    starts = np.cumsum([0, *(len(line) + 1 for line in lines)])
    starts -= np.flatnonzero(~is_kept).searchsorted(starts)
    return characters[is_kept], kinds[is_kept], starts


class Vocabulary:
    """A vocabulary numbers the stems of both languages together, and calls them words.

    Stems that it was not made from share `spare` further numbers, so that a rare name on both
    sides of a pair is still seen to be the same.
    """

    def __init__(self, texts: Sequence[Stems], spare: int = 1) -> None:
        self.hashes = np.unique(
            np.concatenate([text.hashes.values for text in texts]), return_counts=True
        )[0]
        self.spare, self.size = spare, len(self.hashes) + spare

    def words(self, stems: Stems) -> Rows:
        """Return the set of words of each sentence."""
        hashes, places = np.unique(stems.hashes.values, return_inverse=True)
        numbers = self.hashes.searchsorted(hashes)
        is_known = self.hashes.searchsorted(hashes, "right") > numbers
        numbers = np.where(is_known, numbers, len(self.hashes) + hashes % self.spare)
        return Rows.grouped(stems.hashes.owners(), numbers[places], len(stems.hashes))

    def are_numbers(self) -> np.ndarray:
        return np.append(kinds_of(self.hashes) == Kind.DIGIT, np.zeros(self.spare, bool))
