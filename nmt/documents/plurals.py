"""A language's plural forms, and for each a number that makes a model write that form."""

import gettext
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TypeVar

from babel import Locale, UnknownLocaleError
from babel.messages.plurals import PLURALS
from babel.plural import PluralRule, to_gettext

from nmt.text.languages import language_of
from nmt.text.words import LARGEST_IN_WORDS

Form = TypeVar("Form", bound=Hashable)

_NUMBERS = range(200)  # Every rule for whole numbers shows itself among these.


def cldr_rule(language: str | None, is_ordinal: bool = False) -> PluralRule | None:
    """From a number to its category: zero, one, two, few, many or other."""
    try:
        locale = Locale(language_of(language or "en"))
    except (UnknownLocaleError, ValueError):
        return None
    return locale.ordinal_form if is_ordinal else locale.plural_form


def gettext_header(language: str) -> str | None:
    """The value for Plural-Forms. gettext's customary rules go before those made from CLDR's."""
    for code in (language.replace("-", "_"), language_of(language)):
        if code in PLURALS:
            return "nplurals={}; plural={};".format(*PLURALS[code])
    rule = cldr_rule(language)
    return to_gettext(rule) if rule else None


def gettext_forms(header: str) -> list[list[int]] | None:
    """For each form of a Plural-Forms value, the numbers that take it. None if it is not valid."""
    fields = {
        key.strip(): value for key, _, value in (part.partition("=") for part in header.split(";"))
    }
    try:
        count, found = int(fields["nplurals"]), numbers_by_form(gettext.c2py(fields["plural"]))
    except (KeyError, ValueError, ArithmeticError):
        return None
    is_valid = max(found) < count <= len(_NUMBERS)
    return [found.get(form, []) for form in range(count)] if is_valid else None


def numbers_by_form(
    rule: Callable[[int], Form], without: Collection[int] = ()
) -> dict[Form, list[int]]:
    found: dict[Form, list[int]] = {}
    for number in _NUMBERS:
        if number not in without:
            found.setdefault(rule(number), []).append(number)
    return found


def example_of(numbers: Sequence[int], has_counter: bool) -> int:
    """Russian's first form serves 21 as well as 1, so "One file" must not be its source."""
    if 1 in numbers and not has_counter:
        return 1
    for least in (LARGEST_IN_WORDS + 1, 2):  # A number in words would lose the placeholder.
        if larger := [number for number in numbers if number >= least]:
            return larger[0]
    return max(numbers, default=_NUMBERS[-1])  # Only fractions or millions take an empty form.


def where_one_is_said(singular: str) -> slice | None:
    """French has its singular for 0 too, so "One file" needs the number in place of "One"."""
    found = re.search(r"\b(?:[Oo]ne|1)\b|^An?\b", singular)
    return slice(*found.span()) if found else None
