"""Language codes and names, as people write them. The names are CLDR's, through Babel."""

import functools
import re
from collections.abc import Iterable

PLACEHOLDERS = {"src", "tgt", "trg", "source", "target"}  # Used as codes, but name no language.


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
