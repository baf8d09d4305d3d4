"""Tell a text's script and what follows from it, by Unicode's properties of its characters."""

import functools
import re
from collections.abc import Sequence

import regex

# These scripts have no spaces between words. In the first kind a character is a syllable or more.
IDEOGRAPHIC = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Yi}\p{Bopomofo}ー]"
RUN_ON = r"[\p{Line_Break=Complex_Context}\p{Tibetan}\p{Javanese}\p{Balinese}]"

_UNSPACED = regex.compile(f"{IDEOGRAPHIC}|{RUN_ON}")
# Each kind of script is paired with the rough number of characters in one of its words.
_WORD_SIZES = [(regex.compile(IDEOGRAPHIC), 2), (regex.compile(RUN_ON), 4)]
# This quick first test passes over the blocks of scripts with spaces, and those of punctuation.
_BEYOND_ALPHABETS = re.compile("[^\0-\u0dff\u1e00-\u2e7f]")
_WORD = regex.compile(r"[^\s\N{ETHIOPIC WORDSPACE}]+")
_FULL_WIDTH = regex.compile(rf"{IDEOGRAPHIC}|(?=\p{{P}})[\p{{ea=Wide}}\p{{ea=Fullwidth}}]")
# ISO 15924 has codes for mixtures and varieties of scripts, which Unicode's property lacks.
_PARTS = {"Jpan": "Hani Hira Kana", "Kore": "Hang Hani", "Hans": "Hani", "Hant": "Hani"}
# These are the codes of the scripts whose words a space does not mark off. Korean has spaces, but
# attaches its particles to the word before.
UNSPACED = (
    "Hani",
    "Jpan",
    "Kore",
    "Thai",
    "Laoo",
    "Khmr",
    "Mymr",
    "Tibt",
    "Lana",
    "Java",
    "Bali",
    "Yiii",
)


def is_unspaced(character: str) -> bool:
    return bool(_UNSPACED.match(character))


def count_words(text: str) -> float:
    """Return the number of words, which is an estimate if the script has no spaces."""
    if text.isascii() or not _BEYOND_ALPHABETS.search(text):
        return len(text.split())
    words = len(_WORD.findall(text)) if "\N{ETHIOPIC WORDSPACE}" in text else len(text.split())
    if not _UNSPACED.search(text):
        return words
    return max(words, sum(len(script.findall(text)) / size for script, size in _WORD_SIZES))


def space_between(first: str, second: str) -> str:
    """Return the space, if any, that joins two clauses. Full-width characters bring their own."""
    last, following = first.rstrip("”’")[-1:], second.lstrip("“‘")[:1]
    is_wide = _FULL_WIDTH.match(last) and (not last.isalpha() or _FULL_WIDTH.match(following))
    return "" if is_wide else " "


def is_script(code: str) -> bool:
    return _letters_of(code.title()) is not None


def share_in_script(text: str, script: str) -> float:
    """Return the share of the text's letters that are in `script`, a code such as Latn."""
    letters = _letters_of(script)
    return len(letters.findall(text)) / max(1, len(regex.findall(r"\p{L}", text))) if letters else 0


@functools.cache
def _letters_of(script: str) -> regex.Pattern[str] | None:
    classes = "".join(rf"\p{{Script={part}}}" for part in _PARTS.get(script, script).split())
    try:
        return regex.compile(rf"(?=\p{{L}})[{classes}]") if classes else None
    except regex.error:
        return None


def main_unspaced_script(lines: Sequence[str]) -> str | None:
    """Return the script of `UNSPACED` that the text is mainly written in, or None."""
    text = " ".join(lines[:: len(lines) // 200 + 1])[:100_000]
    shares = {script: share_in_script(text, script) for script in UNSPACED}
    best = max(shares, key=shares.__getitem__)
    # The threshold is low, since such texts have many Latin names and terms of several letters.
    if shares[best] < 1 / 3:
        return None
    return "Hani" if best in ("Jpan", "Kore") and shares["Hani"] > 0.9 * shares[best] else best
