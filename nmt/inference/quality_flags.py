"""Find signs that a translation is bad, without a reference."""

import math
import re
from collections import Counter
from collections.abc import Iterable

import regex

from nmt.inference.segments import CANNOT_WRITE_TERM, HIT_LIMIT, WROTE_UNK, Translation
from nmt.text.placeholders import IN_ANY_TEXT, placeholders_in
from nmt.text.scripts import count_words
from nmt.text.words import LARGEST_IN_WORDS, numbers_in

CANNOT_READ = "the model cannot read a character of the source, and may have left it out"

# Each flag has a weight for ranking segments. docs/reference/document-formats.md explains them.
SEVERITY = {
    "structure": 7,
    "empty": 6,
    "placeholders": 5,
    "cut_off": 5,
    "repetition": 4,
    "numbers": 4,
    "unknown": 3,
    "untranslated": 3,
    "glossary": 3,
    "ambiguous": 3,
    "markup": 2,
    "length": 2,
    "low_probability": 1,
}

_REPETITION = re.compile(r"(.{3,80}?)\1\1")  # This finds 3 to 80 characters, three times in a row.
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
_FEWEST_WORDS = 3  # Shorter texts are often names, and their length says little.
_COPIED_SHARE = 0.8
_LENGTH_RATIO = 2
_LOW_PROBABILITY = 0.4


def flags_of(source: str, translation: Translation) -> list[str]:
    """Return the flags that apply to a translation, the gravest first."""
    text = translation.text
    if not text:
        return ["empty"] if source.strip() else []
    prose = [IN_ANY_TEXT.sub(" ", each) for each in (source, text)]
    applies = {
        "placeholders": _placeholders(source) != _placeholders(text),
        "cut_off": HIT_LIMIT in translation.warnings,
        "repetition": repeats_itself(source, text),
        "numbers": _numbers_differ(*prose),
        "unknown": not {WROTE_UNK, CANNOT_READ}.isdisjoint(translation.warnings),
        "untranslated": _is_copied(*prose),
        "glossary": CANNOT_WRITE_TERM in translation.warnings,
        "length": _has_odd_length(*prose),
        "low_probability": probability_of(translation) < _LOW_PROBABILITY,
    }
    return in_order(flag for flag, is_so in applies.items() if is_so)


def in_order(flags: Iterable[str]) -> list[str]:
    found = set(flags)
    return [flag for flag in SEVERITY if flag in found]


def probability_of(translation: Translation) -> float:
    """Return the geometric mean of the probabilities of the translation's tokens."""
    scores = translation.token_scores
    return math.exp(sum(scores) / len(scores)) if scores else 1.0


def repeats_itself(source: str, text: str) -> bool:
    return bool(_REPETITION.search(f"{text} ")) and not _REPETITION.search(f"{source} ")


def _placeholders(text: str) -> Counter[str]:
    return Counter(placeholders_in(text.replace("<unk>", "?")))


def _numbers_differ(source: str, text: str) -> bool:
    theirs, ours = numbers_in(source), numbers_in(text)
    lost, added = theirs - ours, ours - theirs
    if lost and added:
        return True
    return any(len(number) > 2 or int(number) > LARGEST_IN_WORDS for number in lost | added)


def _is_copied(source: str, text: str) -> bool:
    theirs, ours = (_WORD.findall(each.lower(), concurrent=False) for each in (source, text))
    if count_words(" ".join(ours)) < _FEWEST_WORDS:
        return False
    return sum(map(set(theirs).__contains__, ours)) >= _COPIED_SHARE * len(ours)


def _has_odd_length(source: str, text: str) -> bool:
    """Compare lengths in both words and characters, as languages differ much in either alone."""
    words = count_words(source), count_words(text)
    if max(words) <= _FEWEST_WORDS:
        return False
    characters = len(source.strip()), len(text.strip())
    is_long = all(ours > _LENGTH_RATIO * theirs for theirs, ours in (words, characters))
    is_short = all(theirs > _LENGTH_RATIO * ours for theirs, ours in (words, characters))
    return is_long or is_short
