"""Find a language's plural forms, and the numbers that make a model write each."""

import functools
import gettext
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TypeVar

from babel.plural import PluralRule, to_gettext

from nmt.text.languages import cldr_locale, language_of, short_code
from nmt.text.words import LARGEST_IN_WORDS

Form = TypeVar("Form", bound=Hashable)

CATEGORIES = ("zero", "one", "two", "few", "many", "other")
_NUMBERS = range(200)  # These numbers are enough to tell all rules for whole numbers apart.
# CLDR gives these languages one form. Babel has the same empty rule for any that CLDR omits.
_WITH_ONE_FORM = (
    "bm bo dz hnj id ig ii ja jbo jv kde kea km ko lkt lo ms my nqo osa sah ses sg su th to tpi "
    "vi wo yo yue zh"
)
# These are the rules that gettext's msginit writes, and the customary one for Arabic.
# Babel's table of them changes between its releases, and 2.19 has three forms for French.
_GETTEXT_RULES = {
    "nplurals=1; plural=0;": "ja ko vi",
    "nplurals=2; plural=(n != 1);": "bg da de el en eo es et fi fo he hu it nb nl nn no pt sv tr",
    "nplurals=2; plural=(n > 1);": "fr pt-BR",
    "nplurals=3; plural=(n%10==1 && n%100!=11 ? 0 : n != 0 ? 1 : 2);": "lv",
    "nplurals=3; plural=n==1 ? 0 : n==2 ? 1 : 2;": "ga",
    "nplurals=3; plural=n==1 ? 0 : (n==0 || (n%100 > 0 && n%100 < 20)) ? 1 : 2;": "ro",
    "nplurals=3; plural=(n%10==1 && n%100!=11 ? 0 : "
    "n%10>=2 && (n%100<10 || n%100>=20) ? 1 : 2);": "lt",
    "nplurals=3; plural=(n%10==1 && n%100!=11 ? 0 : "
    "n%10>=2 && n%10<=4 && (n%100<10 || n%100>=20) ? 1 : 2);": "be hr ru sr uk",
    "nplurals=3; plural=(n==1) ? 0 : (n>=2 && n<=4) ? 1 : 2;": "cs sk",
    "nplurals=3; plural=(n==1 ? 0 : n%10>=2 && n%10<=4 && (n%100<10 || n%100>=20) ? 1 : 2);": "pl",
    "nplurals=4; plural=(n%100==1 ? 0 : n%100==2 ? 1 : n%100==3 || n%100==4 ? 2 : 3);": "sl",
    "nplurals=6; plural=n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : "
    "n%100>=3 && n%100<=10 ? 3 : n%100>=11 ? 4 : 5;": "ar",
}


def cldr_rule(language: str | None, is_ordinal: bool = False) -> PluralRule | None:
    """Return CLDR's rule, which maps a number to zero, one, two, few, many or other, if known."""
    if not (locale := cldr_locale(language_of(language or "en"))):
        return None
    if is_ordinal:
        return locale.ordinal_form
    is_known = locale.plural_form.rules or locale.language in _WITH_ONE_FORM.split()
    return locale.plural_form if is_known else None


@functools.lru_cache(256)
def has_over_two_forms(language: str | None) -> bool:
    return len(numbers_by_form(cldr_rule(language) or (lambda _: ""))) > 2


def gettext_header(language: str) -> str | None:
    """Return the Plural-Forms value. For a language that gettext does not list, CLDR decides."""
    for code in (short_code(language), language_of(language)):
        for header, languages in _GETTEXT_RULES.items():
            if code in languages.split():
                return header
    if not (rule := cldr_rule(language)):
        return None
    # CLDR also has forms for fractions and for millions, which catalogues customarily lack.
    forms = numbers_by_form(rule)
    for header in _GETTEXT_RULES:
        if sorted(gettext_forms(header) or []) == sorted(forms.values()):
            return header
    return to_gettext({tag: test for tag, test in rule.rules.items() if tag in forms})


def gettext_forms(header: str) -> list[list[int]] | None:
    """Return the numbers that take each form of a Plural-Forms value, or None if it is invalid."""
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
    """Choose one of a plural form's numbers, for which the source's text is to be translated.

    Russian's first form serves 21 as well as 1, so "One file" must not be its source.
    """
    if 1 in numbers and not has_counter:
        return 1
    for least in (LARGEST_IN_WORDS + 1, 2):  # A number in words would lose the placeholder.
        if larger := [number for number in numbers if number >= least]:
            return larger[0]
    # A form without numbers is for fractions or millions.
    return max(numbers, default=_NUMBERS[-1])


def where_one_is_said(singular: str) -> slice | None:
    """Find the "One" in "One file". French has its singular for 0 too, so it needs the number."""
    found = re.search(r"\b(?:[Oo]ne|1)\b|^An?\b", singular)
    return slice(*found.span()) if found else None
