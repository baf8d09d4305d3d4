"""Write text in capitals, as its language does."""

import unicodedata

import regex

from nmt.text.languages import language_of

_WITH_DOTLESS_I = ("tr", "az", "crh", "gag")
_NOT_GEORGIAN = regex.compile(r"\P{Georgian}+")
_GREEK_WORD = regex.compile(r"(?:\p{Greek}\p{M}*){2,}")
_CASED = regex.compile(r"[[\p{Lu}\p{Ll}]--\p{Georgian}]+", regex.VERSION1)
_UNCASED = regex.compile(r"[\p{Lo}\p{Georgian}]+")


def in_capitals(text: str, language: str | None) -> str:
    """Write `text` in capitals. Greek drops its accents, and Georgian stays as it is."""
    text = text.replace("i", "İ") if has_dotless_i(language) else text
    text = _NOT_GEORGIAN.sub(lambda run: run[0].upper(), text)

    def without_accents(greek: regex.Match[str]) -> str:
        letters = unicodedata.normalize("NFD", greek[0]).replace("\N{COMBINING ACUTE ACCENT}", "")
        return unicodedata.normalize("NFC", letters)

    return _GREEK_WORD.sub(without_accents, text)


def has_dotless_i(language: str | None) -> bool:
    return language_of(language or "") in _WITH_DOTLESS_I


def has_case(text: str) -> bool:
    """Tell whether nearly all of the letters have capitals. A few Latin names do not suffice."""
    cased, uncased = (len("".join(letters.findall(text))) for letters in (_CASED, _UNCASED))
    return cased > 9 * uncased
