"""Language codes and names as people write them (from CLDR), and language identification."""

import functools
import re
from collections.abc import Iterable
from typing import Any

from nmt.errors import NmtError, import_extra

PLACEHOLDERS = {"src", "tgt", "trg", "source", "target"}  # Used as codes, but name no language.
# py3langid has other codes for these.
_IDENTIFIER_CODES = {"nb": "no", "nn": "no", "fil": "tl", "iw": "he"}
_FEWEST_LETTERS = 20  # A shorter text could be anything.
_UNLIKELY = 0.001


def _subtags(code: str) -> list[str]:
    first, *rest = re.split(r"[-_]", code.strip().lower())
    if len(first) == 3 and first not in PLACEHOLDERS:  # Such as deu and ger for de.
        from babel.core import get_global

        first = str(get_global("language_aliases").get(first, first)).partition("_")[0]
    return [first, *rest]


@functools.lru_cache(maxsize=1024)
def language_of(code: str) -> str:
    """'en' for EN, en-US and eng_Latn."""
    return _subtags(code)[0]


@functools.lru_cache(maxsize=1024)
def closeness(wanted: str, found: str) -> int:
    """2 for the same code, 1 where one narrows the other (en and en-US), and else 0."""
    ours, theirs = _subtags(wanted), _subtags(found)
    if ours == theirs:
        return 2
    return int(ours[0] == theirs[0] and (set(ours) <= set(theirs) or set(theirs) <= set(ours)))


def closest(wanted: str, found: Iterable[str]) -> list[str]:
    """The codes that match best. More than one is an ambiguity."""
    ranked = {code: closeness(wanted, code) for code in found}
    best = max(ranked.values(), default=0)
    return [code for code, rank in ranked.items() if rank and rank == best]


@functools.cache
def names_in(language: str) -> dict[str, str]:
    """What speakers of `language` call each language: {lower-case name: code}."""
    from babel import Locale, UnknownLocaleError

    try:
        names = Locale(language_of(language)).languages
    except (UnknownLocaleError, ValueError):
        return {}
    return {name.casefold(): code for code, name in names.items()}


def are_distinct_languages(first: str, second: str) -> bool:
    """False for two varieties of one language, and for placeholders such as src and tgt."""
    languages = {language_of(first), language_of(second)}
    return len(languages) == 2 and not languages & PLACEHOLDERS


@functools.cache
def _identifier() -> Any:
    langid = import_extra("py3langid.langid", "Language identification")
    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)


def _label(code: str) -> str:
    return _IDENTIFIER_CODES.get(language_of(code), language_of(code))


def is_identifiable(code: str) -> bool:
    return _label(code) in map(_label, _identifier().nb_classes)


def check_identifiable(languages: tuple[str, str]) -> list[str]:
    """Return the languages that py3langid does not know. It must know at least one."""
    unknown = [code for code in languages if not is_identifiable(code)]
    if len(unknown) == 2:
        raise NmtError(
            f"py3langid knows neither {' nor '.join(unknown)}. Leave out "
            "cleaning.drop_wrong_language."
        )
    return unknown


def identify(text: str) -> str:
    return _label(_identifier().classify(text.encode(errors="ignore").decode())[0])


def is_language(found: str, code: str) -> bool:
    return found == _label(code)


def is_other_language(text: str, code: str) -> bool:
    """Only where the identifier is sure, since it often mistakes a language for its neighbour."""
    if len(text) < _FEWEST_LETTERS:
        return False
    chances = [p for label, p in _identifier().rank(text) if _label(label) == _label(code)]
    return bool(chances) and sum(chances) < _UNLIKELY
