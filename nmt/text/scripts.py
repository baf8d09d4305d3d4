"""What follows from a text's script. It all rests on Unicode's properties of its characters."""

import functools
import re
from collections.abc import Sequence

import regex

# Scripts without spaces between words. In the first kind a character is a syllable or more.
IDEOGRAPHIC = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Yi}\p{Bopomofo}ー]"
RUN_ON = r"[\p{Line_Break=Complex_Context}\p{Tibetan}\p{Javanese}\p{Balinese}]"

_UNSPACED = regex.compile(f"{IDEOGRAPHIC}|{RUN_ON}")
# With the characters that one of their words has, roughly.
_WORD_SIZES = [(regex.compile(IDEOGRAPHIC), 2), (regex.compile(RUN_ON), 4)]
# A quick first look. What it leaves out are blocks of scripts with spaces, and of punctuation.
_BEYOND_ALPHABETS = re.compile("[^\0-\u0dff\u1e00-\u2e7f]")
_WORD = regex.compile(r"[^\s\N{ETHIOPIC WORDSPACE}]+")
_FULL_WIDTH = regex.compile(rf"{IDEOGRAPHIC}|(?=\p{{P}})[\p{{ea=Wide}}\p{{ea=Fullwidth}}]")
# ISO 15924 has codes for mixtures and varieties of scripts, which Unicode's property lacks.
_PARTS = {"Jpan": "Hani Hira Kana", "Kore": "Hang Hani", "Hans": "Hani", "Hant": "Hani"}
# By their codes, the scripts whose words a space does not mark off. Korean has spaces, but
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
    """Where a script has no spaces, an estimate."""
    if text.isascii() or not _BEYOND_ALPHABETS.search(text):
        return len(text.split())
    words = len(_WORD.findall(text)) if "\N{ETHIOPIC WORDSPACE}" in text else len(text.split())
    if not _UNSPACED.search(text):
        return words
    return max(words, sum(len(script.findall(text)) / size for script, size in _WORD_SIZES))


def space_between(first: str, second: str) -> str:
    """What joins two sentences or clauses. Full-width characters bring their own spacing."""
    last, following = first.rstrip("”’")[-1:], second.lstrip("“‘")[:1]
    is_wide = _FULL_WIDTH.match(last) and (not last.isalpha() or _FULL_WIDTH.match(following))
    return "" if is_wide else " "


def is_script(code: str) -> bool:
    return _letters_of(code.title()) is not None


def share_in_script(text: str, script: str) -> float:
    """Of the text's letters. `script` is a code such as Latn."""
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
    """The one of `UNSPACED` that a text is mostly written in, if any."""
    text = " ".join(lines[:: len(lines) // 200 + 1])[:100_000]
    shares = {script: share_in_script(text, script) for script in UNSPACED}
    best = max(shares, key=shares.__getitem__)
    # Such texts have many names and terms in Latin letters, each of which takes several.
    if shares[best] < 1 / 3:
        return None
    return "Hani" if best in ("Jpan", "Kore") and shares["Hani"] > 0.9 * shares[best] else best
