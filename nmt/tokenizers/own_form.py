"""Work out from a vocabulary's pieces how its training text wrote accents and spaces.

Text can look the same to a reader and still differ in its characters. A model understands only
the form that it was trained on, so users' text is brought into that form before it is encoded.
"""

import unicodedata
from collections.abc import Callable, Iterator, Sequence

import regex

from nmt.text.pieces import SPACE_MARK, OwnForm

Rule = tuple[str, str]  # A rule is a regular expression and its replacement.

_NO_BREAK_SPACES = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{FIGURE SPACE}"
_SPACES = [each for each in map(chr, range(0x3001)) if each.isspace() and each != " "]
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
# These are the soft hyphen, the zero-width spaces, the word joiner and the marks of direction.
_INVISIBLE = (
    "\xad\u180e\u200b\ufeff\u2060\u061c\u200e\u200f"
    "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
)
# Beside these, an invisible character may be a part of the spelling, as in Persian or an emoji.
_OTHER_SCRIPT = r"[\p{L}\p{M}\p{So}\p{Sk}--\p{Latin}--\p{Greek}--\p{Cyrillic}--\p{ASCII}]"
# The patterns of places start with the character in question, for which {0} stands.
_BESIDE_OTHER_SCRIPT = [f"(?<={_OTHER_SCRIPT}){{0}}", f"{{0}}{_OTHER_SCRIPT}"]
# Typography puts a no-break space in these places, and Mongolian has one before a suffix.
_NO_BREAK_PLACES = ["(?<=[«‹]){0}", "{0}[!?;:»›%]", r"(?<=\d){0}\d", r"{0}\p{Mongolian}"]


def own_form_of(pieces: Sequence[str], normalised: Callable[[str], str]) -> OwnForm:
    """Derive the rules from `pieces`. `normalised` is the tokenizer's own normalisation."""
    text = "\n".join(pieces)
    composed, decomposed = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    is_decomposed = len(decomposed) - len(text) < len(text) - len(composed)
    rules = [
        *([] if is_decomposed else _letters_outside_nfc(text)),
        *_invisible_characters(text, normalised),
        *_spaces(pieces, text, normalised),
        (" {2,}", " "),
        ("^ | $", ""),
    ]
    return OwnForm("NFD" if is_decomposed else "NFC", rules)


def _letters_outside_nfc(text: str) -> Iterator[Rule]:
    """Yield rules that rejoin letters, like Bengali's য়, that NFC splits but pieces keep whole."""
    for letter in sorted(set(text)):
        parts = unicodedata.normalize("NFC", letter)
        if len(parts) > 1 and text.count(letter) > text.count(parts):
            yield regex.escape(parts), letter


def _invisible_characters(text: str, normalised: Callable[[str], str]) -> Iterator[Rule]:
    """Yield rules that drop invisible characters, except where a script or the model uses them."""
    unknown = ""
    for character in _INVISIBLE + _JOINERS:
        if character in _JOINERS and character in text:
            continue
        if character in _JOINERS or character in text or normalised(character) != character:
            places = _learned_places(character, text) + _BESIDE_OTHER_SCRIPT
            if f"{SPACE_MARK}{character}" in text:  # Europarl has a soft hyphen for a dash.
                places.append("(?<= ){0} ")
            yield _outside(character, places), ""
        else:
            unknown += character
    if unknown:
        yield f"[{unknown}]", ""


def _spaces(pieces: Sequence[str], text: str, normalised: Callable[[str], str]) -> Iterator[Rule]:
    """Yield rules that make every kind of space a plain one, except where the model learned it."""
    spaces = [each for each in _SPACES if normalised(each) == each]
    known = [each for each in spaces if each in text and each != "\n"]
    unknown = "".join(each for each in spaces if each not in known)
    if usual := next((each for each in _NO_BREAK_SPACES if each in known), None):
        # Writers differ in which of these they put before "!", and the model knows only one.
        for each in filter(unknown.__contains__, _NO_BREAK_SPACES):
            yield each, usual
    if unknown:
        yield f"[{unknown}]", " "
    for space in known:
        if _separates_words(space, pieces):
            continue
        places = _learned_places(space, text)
        if space in _NO_BREAK_SPACES:
            places += _NO_BREAK_PLACES
        elif space == "\N{IDEOGRAPHIC SPACE}":
            places += _BESIDE_OTHER_SCRIPT
        yield _outside(space, places), " "


def _learned_places(character: str, text: str) -> list[str]:
    """Return patterns for the character before each one that follows it in a piece.

    Such a piece shows that the two often met in the training text.
    """
    following = sorted(set(regex.findall(f"(?<={character}).", text)) - {character})
    return [f"{{0}}{regex.escape(each)}" for each in following]


def _separates_words(space: str, pieces: Sequence[str]) -> bool:
    """Return whether the training text had `space` between its words, in place of the plain one.

    No piece joins a space to a letter. But pieces are in the order of their frequency, and in such
    a vocabulary few of them start with the plain space.
    """
    if space not in pieces or SPACE_MARK not in pieces[pieces.index(space) :]:
        return False
    subwords = [each for each in pieces if len(each) > 1 and each[-1].isalpha()]
    return sum(each[0] == SPACE_MARK for each in subwords) < len(subwords) / 2


def _outside(character: str, places: Sequence[str]) -> str:
    """Return a pattern that matches the character wherever it stands in none of `places`."""
    exceptions = "".join(f"(?!{place.replace('{0}', character)})" for place in places)
    return f"(?={character}){exceptions}{character}"
