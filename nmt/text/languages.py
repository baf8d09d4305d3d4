"""Match language codes and names as people write them (by CLDR), and identify languages."""

import difflib
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from babel import Locale, UnknownLocaleError
from babel.core import get_global
from babel.languages import get_official_languages
from babel.localedata import locale_identifiers

from nmt.errors import NmtError, import_extra
from nmt.text.scripts import UNSPACED, share_in_script

PLACEHOLDERS = {"src", "tgt", "trg", "source", "target"}  # These codes name no language.
UNKNOWN_LANGUAGE = "und"
# In a file's name, these words are not taken for language codes.
_NO_CODES = {"tok", "new", "raw", "bin", "doc", "got", "sys", *PLACEHOLDERS}
# py3langid has other codes for these languages.
_IDENTIFIER_CODES = {"nb": "no", "nn": "no", "fil": "tl", "iw": "he", "fuv": "ff"}
# NLLB has these codes for languages that are usually given another, and CLDR does not relate them.
_NLLB_SPELLINGS = {"ps": "pbt", "qu": "quy", "ff": "fuv"}
_OF_NLLB = {nllb: usual for usual, nllb in _NLLB_SPELLINGS.items()}
# CLDR takes Twi for Akan, Tagalog for Filipino and South Levantine Arabic for North Levantine.
# Models and clients tell them apart, so each keeps a code of its own. M2M100 made up the code ns.
_OWN_CODES = {"twi": "tw", "tgl": "tl", "ajp": "ajp", "ns": "nso"}
_IN_CLDR = {"tw": "ak", "tl": "fil", "ajp": "apc"}
_NO_REGION = "xx"  # mBART writes it where a region would stand, as in en_XX.
_MOST_LISTED = 12  # If there are more codes than this, a message lists only the nearest.
_FEWEST_LETTERS = 20  # A shorter text could be in any language.
_UNLIKELY = 0.001
_NO_LANGUAGE = "zxx"
_ENGLISH = Locale("en")


def _subtags(code: str) -> list[str]:
    first, *rest = re.split(r"[-_]", code.strip().lower())
    # NLLB calls the script of Korean Hang, and CLDR calls it Kore.
    rest = ["kore" if tag == "hang" else tag for tag in rest if tag != _NO_REGION]
    if first in _OWN_CODES:
        return [_OWN_CODES[first], *rest]
    # Replace a three-letter code by its usual form, such as deu and ger by de.
    if len(first) == 3 and first not in PLACEHOLDERS and first != UNKNOWN_LANGUAGE:
        first, *implied = str(get_global("language_aliases").get(first, first)).lower().split("_")
        # A code may stand for a variety: swc is sw-CD, and hbs is sr-Latn unless it says otherwise.
        rest += [tag for tag in implied if _is_region(tag) not in map(_is_region, rest)]
    return [first, *rest]


def _is_region(subtag: str) -> bool:
    return len(subtag) != 4  # A subtag of four letters is a script.


@functools.lru_cache(maxsize=1024)
def language_of(code: str) -> str:
    """Return the language under which CLDR files a code: 'en' for EN, en-US and eng_Latn."""
    language = _subtags(code)[0]
    return _IN_CLDR.get(language, language)


@functools.lru_cache(maxsize=1024)
def closeness(wanted: str, found: str) -> int:
    """Return 2 for the same code, 1 if one narrows the other (en and en-US), and otherwise 0."""
    ours, theirs = _subtags(wanted), _subtags(found)
    if ours == theirs:
        return 2
    return int(ours[0] == theirs[0] and (set(ours) <= set(theirs) or set(theirs) <= set(ours)))


def closest(wanted: str, found: Iterable[str]) -> list[str]:
    """Return the codes that match `wanted` best. Several results mean that it is ambiguous."""
    ranked = {code: closeness(wanted, code) for code in found}
    best = max(ranked.values(), default=0)
    return [code for code, rank in ranked.items() if rank and rank == best]


def spellings_of(wanted: str, codes: Iterable[str]) -> list[str]:
    """Return the `codes` that best fit `wanted`, which may be any usual code or a language's name.

    Several results mean that `wanted` is ambiguous.
    """
    codes = list(codes)
    if wanted in codes:
        return [wanted]
    names: dict[str, str] = {}
    for speakers in [*(code for code in codes if language_of(code) != "en"), "en"]:
        names |= {} if _is_short_code(wanted) else names_in(speakers)
    wanted = names.get(wanted.strip().casefold(), wanted)
    found = _fitting(wanted, codes)
    if len(found) == 1:
        return found
    # CLDR has no alias for pbt. Plain Norwegian means Bokmål, and not Nynorsk.
    written = {**_NLLB_SPELLINGS, "no": "nob"}.get(wanted.lower(), wanted.lower())
    if as_written := [code for code in codes if code.lower().partition("_")[0] == written]:
        return as_written
    # Plain de matches deu_Latn rather than de-CH.
    regionless = [code for code in found if not any(map(_is_region, _subtags(code)[1:]))]
    return regionless if regionless and not _subtags(wanted)[1:] else found


def _fitting(wanted: str, codes: Sequence[str]) -> list[str]:
    if same := [code for code in codes if closeness(wanted, code) == 2]:
        return same
    # A region or a script may be stated on either side, or on both.
    related = [code for code in codes if _label(code) == _label(wanted)]
    in_its_script = [code for code in related if _likely_script(code) == _likely_script(wanted)]
    return closest(wanted, in_its_script or related) or in_its_script


def is_covered_by(wanted: str, found: str) -> bool:
    """Return whether `found` says all that `wanted` does. deu_Latn covers de, but not de-CH."""
    return set(_subtags(as_code(wanted))) <= set(_subtags(found))


def find_language(wanted: str, codes: Sequence[str], owner: str) -> str:
    """Return `wanted` as `codes` spells it, or raise an error whose message starts with `owner`."""
    found = spellings_of(wanted, codes)
    if len(found) > 1:
        raise NmtError(
            f"{owner} has {' and '.join(found)}, which could each be {wanted}. Name one in full."
        )
    if not found:
        nearest = nearest_languages(wanted, codes) if len(codes) > _MOST_LISTED else ""
        advice = f"The nearest are {nearest}." if nearest else f"Choose from: {', '.join(codes)}."
        raise NmtError(f"{owner} has no language {wanted}. {advice}")
    return found[0]


def nearest_languages(wanted: str, codes: Sequence[str]) -> str:
    """List, for a message, the codes whose spelling or English name is close to `wanted`."""
    by_spelling = {
        spelling.casefold(): code
        for code in codes
        for spelling in (code, code.partition("_")[0], language_of(code), english_name(code))
    }
    near = difflib.get_close_matches(wanted.casefold(), by_spelling, n=5, cutoff=0.65)
    return ", ".join(map(with_name, dict.fromkeys(by_spelling[each] for each in near)))


def with_name(code: str) -> str:
    """Return the code with its English name if it has one, as in gsw (Swiss German)."""
    return f"{code} ({english_name(code)})" if is_known_language(code) else code


@functools.lru_cache(1024)
def short_code(code: str) -> str:
    """Shorten a code as web pages and catalogues do: deu_Latn to de. zh-Hant and pt-BR stay."""
    language, *rest = _subtags(code)
    kept = [tag for tag in rest if _is_region(tag) or tag.title() != usual_script(code)]
    return "-".join([language, *(tag.upper() if _is_region(tag) else tag.title() for tag in kept)])


def locale_codes(codes: Sequence[str]) -> dict[str, str]:
    """Map each of a model's codes to one that files and clients know. No two get the same one."""
    # mBART adds a region to every language, as in de_DE and ar_AR, but means no variety by it.
    is_mbart = any(code.lower().endswith(f"_{_NO_REGION}") for code in codes)
    found: dict[str, str] = {}
    for code in codes:
        first, _, rest = code.partition("_")
        choices = [first] if is_mbart and len(rest) == 2 else []
        choices += [_OF_NLLB[first]] if first in _OF_NLLB and stated_script(code) else []
        choices += [short_code(code), code.replace("_", "-")]
        taken = {*found.values(), *codes} - {code}
        found[code] = next((each for each in choices if each not in taken), code)
    return found


def is_right_to_left(code: str) -> bool:
    return script_of(code) in ("Arab", "Hebr", "Thaa", "Syrc", "Nkoo", "Adlm", "Rohg", "Mand")


def _likely_script(code: str) -> str | None:
    """Return the script as `script_of` does, but let a region count: zh-TW is written in Hant."""
    language, *rest = _subtags(code)
    likely = get_global("likely_subtags").get(f"{language}_{''.join(rest[-1:]).upper()}")
    return stated_script(code) or (str(likely).split("_")[1] if likely else usual_script(code))


def cldr_locale(language: str) -> Locale | None:
    try:
        return Locale(language)
    except (UnknownLocaleError, ValueError):
        return None


@functools.cache
def names_in(language: str) -> dict[str, str]:
    """Return {lower-case name: code} for what speakers of `language` call each language."""
    locale = cldr_locale(language_of(language))
    names = locale.languages.items() if locale else ()
    return {name.casefold(): code for code, name in names if not _is_short_code(name)}


def _is_short_code(text: str) -> bool:
    """Up to three Latin letters count as a code: ga is Irish, and not the language called Ga."""
    return len(text) <= 3 and text.isascii()


def as_code(language: str) -> str:
    """Return the code for a language's English name, and any other text as it is."""
    return names_in("en").get(language.strip().casefold(), language)


def english_name(code: str) -> str:
    """Return the language's English name, or the code itself if CLDR has no name for it."""
    names = _ENGLISH.languages
    return names.get(_subtags(code)[0]) or names.get(language_of(code), code)


def is_known_language(code: str) -> bool:
    """Return whether CLDR has a name for the language. Thousands of real languages have none."""
    return language_of(code) in _ENGLISH.languages and language_of(code) not in PLACEHOLDERS


def are_distinct_languages(first: str, second: str) -> bool:
    """Return whether the codes name two languages, not two varieties or labels like src and tgt.

    Nearly any three letters are some language's code. So a code that CLDR does not know counts
    only beside a country's official language: spa and quy are languages, and err and cor are not.
    """
    languages = {language_of(first), language_of(second)}
    if len(languages) < 2 or languages & PLACEHOLDERS or max(map(len, languages)) > 3:
        return False
    if stated_script(first) and stated_script(second):  # FLORES's codes state a script.
        return True
    return bool(languages & _official_languages()) or all(map(is_known_language, languages))


@functools.cache
def _official_languages() -> set[str]:
    territories = get_global("territory_languages")
    return {language_of(c) for t in territories for c in get_official_languages(t, de_facto=True)}


def stated_script(code: str) -> str | None:
    return next((tag.title() for tag in _subtags(code)[1:] if len(tag) == 4), None)


def usual_script(code: str) -> str | None:
    likely = get_global("likely_subtags").get(language_of(code))
    return str(likely).split("_")[1] if likely else None


def script_of(code: str) -> str | None:
    """Return the ISO 15924 code of the script: Latn for de and for hi_Latn, and Deva for hi."""
    return stated_script(code) or usual_script(code)


def unspaced_script(code: str | None) -> str | None:
    """Return the language's script if it is one of `UNSPACED`, and otherwise None."""
    script = script_of(code) if code else None
    script = {"Hans": "Hani", "Hant": "Hani"}.get(script or "", script)
    return script if script in UNSPACED else None


@functools.cache
def _other_scripts(language: str) -> list[str]:
    """Return a language's common scripts besides its usual one, such as Latn for Serbian."""
    own = (name for name in locale_identifiers() if name.startswith(f"{language}_"))
    return sorted({s for s in map(stated_script, own) if s and s != usual_script(language)})


def writes_ordinals_with_dot(language: str) -> bool:
    """Return whether an ordinal ends in a dot, as in German, judging by the language's dates."""
    locale = cldr_locale(language)
    return locale is not None and "d." in locale.date_formats["long"].pattern


def language_in_name(name: str) -> str | None:
    """Return the code in a file name such as ref.de, ref.zho_Hans.txt or deu_Latn.devtest."""
    *others, last = name.removesuffix(".txt").removesuffix(".sgm").removesuffix(".xml").split(".")
    for field in [last, *others[:1]] if "_" in name.partition(".")[0] else [last]:
        is_code = re.fullmatch(r"[a-z]{2,3}([-_][A-Za-z]{2,4})?", field) and field not in _NO_CODES
        if is_code and is_known_language(field):
            return field
    return None


@functools.cache
def _identifier(normalised: bool = True) -> Any:
    langid = import_extra("py3langid.langid", "Language identification")
    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=normalised)


def _label(code: str) -> str:
    language = _subtags(code)[0]
    return _IDENTIFIER_CODES.get(language, language)


def is_identifiable(code: str, text: str = "") -> bool:
    """Return whether py3langid knows the language in the script that `code` or `text` shows.

    py3langid knows each language in its usual script only.
    """
    usual, stated = usual_script(code), stated_script(code)
    if stated and stated != usual and {stated, usual} != {"Hans", "Hant"}:
        return False
    if text and usual and not stated and share_in_script(text, usual) < 0.1:
        others = _other_scripts(language_of(code))
        if any(share_in_script(text, script) > 0.5 for script in others):
            return False
    return _label(code) in _known_labels()


@functools.cache
def _known_labels() -> set[str]:
    return set(map(_label, _identifier().nb_classes))


def check_identifiable(languages: tuple[str, str]) -> list[str]:
    """Return the languages that py3langid does not know in their script. It must know one."""
    unknown = [code for code in languages if not is_identifiable(code)]
    if len(unknown) == 2:
        raise NmtError(
            f"py3langid knows neither {' nor '.join(unknown)}. Leave out "
            "cleaning.drop_wrong_language."
        )
    return unknown


def identify(text: str) -> str:
    return _label(_identifier().classify(text.encode(errors="ignore").decode())[0])


def language_chances(text: str) -> list[tuple[str, float]]:
    """Return py3langid's languages with their probabilities, or [] for a text without letters."""
    if not any(map(str.isalpha, text)):
        return []
    # py3langid has one label for Chinese. The old encodings each hold one of its two scripts.
    simplified, traditional = (
        len(text.encode(each, "ignore").decode(each)) for each in ("gb2312", "big5")
    )
    codes = {"no": "nb", "zh": "zh-Hant" if traditional > simplified else "zh"}
    return [
        (codes.get(label) or _OF_NLLB.get(label) or short_code(label), chance)
        for label, chance in _identifier().rank(text)
        if label != _NO_LANGUAGE
    ]


def is_language(found: str, code: str) -> bool:
    return found == _label(code)


def is_other_language(text: str, code: str, other_side: str) -> bool:
    """Return whether `text` is surely not in `code`. py3langid often confuses close languages."""
    if len(text) < _FEWEST_LETTERS or not is_identifiable(code):
        return False
    if not is_identifiable(code, text):  # Text in another script may be the other side's.
        label, chance = _identifier().classify(text)
        return _label(label) == _label(other_side) and chance > 1 - _UNLIKELY
    chances = [p for label, p in _identifier().rank(text) if _label(label) == _label(code)]
    return bool(chances) and sum(chances) < _UNLIKELY


def share_in_other_languages(lines: Sequence[str], wanted: str, others: Iterable[str]) -> float:
    """Return the share of lines with letters that look more like one of `others` than `wanted`."""
    rivals = {_label(code) for code in others if is_identifiable(code)} - {_label(wanted)}
    if not is_identifiable(wanted) or not rivals:
        unknown = "the other languages" if is_identifiable(wanted) else wanted
        raise NmtError(f"py3langid does not know {unknown}.")
    candidates, texts = {_label(wanted), *rivals}, [x for x in lines if any(map(str.isalpha, x))]
    # With normalised probabilities, all but the likeliest language could round to 0 and tie.
    ranked = (_identifier(normalised=False).rank(text) for text in texts)
    likeliest = (next(_label(c) for c, _ in own if _label(c) in candidates) for own in ranked)
    return sum(label in rivals for label in likeliest) / max(1, len(texts))
