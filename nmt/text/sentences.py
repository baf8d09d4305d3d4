"""Find where sentences end, in any script, and detect text that is already tokenised or split."""

import re
import unicodedata
from collections.abc import Sequence

import regex

from nmt.text.languages import language_of, writes_ordinals_with_dot
from nmt.text.scripts import IDEOGRAPHIC, RUN_ON

# A mark is one of Unicode's sentence terminals, except for Burmese's comma. The other choices are
# marks that Unicode omits, and what people type where a keyboard lacks the proper one.
_MARK = r"""
    (?!។ល។) (?<!។ល)  # Khmer's "etc." stands between two full stops.
    [[\p{Sentence_Terminal}…]--[\N{MYANMAR SIGN LITTLE SECTION}\N{ONE DOT LEADER}]]
  | [\N{TIBETAN MARK SHAD}-\N{TIBETAN MARK RGYA GRAM SHAD}] (?:\ [\N{TIBETAN MARK SHAD}])?
  | \N{ETHIOPIC WORDSPACE}{2} | (?<=\p{Ethiopic}\W?) ::
  | (?<=\p{Armenian}.{0,30}) :
  | (?<=\p{Greek}) [;\N{GREEK QUESTION MARK}]
  | (?<=[\p{Devanagari}\p{Bengali}\p{Gurmukhi}\p{Oriya}]\ ?) \|
"""
_END = regex.compile(
    rf"""(?=[\p{{P}}|])  # Every mark passes this, and the engine skips all else quickly.
    (?P<mark>(?:{_MARK})++)
    (?P<closing> (?:
        [\p{{Pf}}\p{{Pe}}\p{{Cf}}]
      | \ [\p{{Pf}}\p{{Pe}}] (?!\w)  # French leaves a space before it.
      | [\p{{Pi}}"'] (?=[\s\p{{P}}]|$)  # These may also open the next sentence.
    )*+ )
    (?P<space>\s*+)""",
    regex.VERBOSE | regex.VERSION1,
)
_INNER_STOP = re.compile(r"[.!?].", re.DOTALL)
_NEXT_WORD = regex.compile(r"[\p{P}\p{S}\p{Cf}\s--[,;:،、，]]{0,8}(\w{1,30})", regex.VERSION1)
_BEFORE_WORD = regex.compile(rf"[\s\p{{Pi}}\p{{Ps}}\"]'?|^'|(?<={RUN_ON})(?=\p{{Latin}})")
_IDEOGRAPH = regex.compile(IDEOGRAPHIC)
# A Tibetan shad also closes a clause, which then ends in a conjunction or a case particle.
_TIBETAN_CLAUSE = regex.compile(
    r"(?r)་(?:དང|ཞིང|ཤིང|ཅིང|ཏེ|སྟེ|དེ|ནས|ན|ནི|ལ|ཀྱང|ཡང|པས|བས|པར|བར|ཅེས|ཞེས|རྗེས|མོད)་?$"
)
# This matches A. and U.S., and two consonants of the Latin or Cyrillic alphabet, as in Ms.
_INITIALS = regex.compile(
    r"\p{Lu}|(\X{1,2}\.)+\X{1,2}|(?=\p{Lu}\p{Ll})(?i:[b-df-hj-np-tvwxzб-джзк-нп-тф-щ]){2}"
)
_LONGEST_UNLISTED_ABBREVIATION = 3  # The length is in characters.
# Two or three words after a quoted question or cry likely name the speaker: "Why?" Tom asked.
_REPORTING_CLAUSE = regex.compile(r"\p{Lu}\p{L}*(?: \p{L}+){1,2}\.(?:\s|$)")
# These marks may also occur in a text whose full stop is the dot.
_SHARED_MARKS = ".!?…؟！？;\N{GREEK QUESTION MARK}"
# A sentence is best cut after a clause, or else between words, or else between characters.
_WEAKER_BOUNDARIES = [
    regex.compile(r"[,;:]\s+|[\p{Terminal_Punctuation}--\p{ASCII}]\s*", regex.VERSION1),
    regex.compile(r"\s+|[\N{ZERO WIDTH SPACE}\N{TIBETAN MARK INTERSYLLABIC TSHEG}]"),
    regex.compile(r"\X"),
]


def sentence_ends(text: str, language: str) -> list[int]:
    """Return where each sentence but the last ends, after its closing quotes and the next space."""
    if text.isascii() and not _INNER_STOP.search(text):  # Most lines are settled here.
        return []
    found = list(_END.finditer(text))
    has_own_stop = any(end["mark"][0] not in _SHARED_MARKS for end in found)
    return [end.end() for end in found if _ends_sentence(end, language, has_own_stop)]


def _ends_sentence(end: regex.Match[str], language: str, has_own_stop: bool) -> bool:
    """Judge whether `end` ends a sentence. `has_own_stop` means a stop like Hindi's is in use."""
    text, mark = end.string, end["mark"]
    if not (following := _NEXT_WORD.match(text, end.end())):
        return False
    next_word = following[1]
    if not end["space"]:
        if mark.isascii() or mark[0] == "…":  # Such a mark ends a sentence only between ideographs.
            sides = text[end.start() - 1 : end.start()], next_word[0]
            return all(map(_IDEOGRAPH.match, sides)) and mark != "…"
        if end["closing"] and regex.match(r"\p{Hiragana}", text[end.end()]):
            return False  # A particle ties the quotation to what follows.
    if regex.match(r"\p{Tibetan}", mark):
        return not _TIBETAN_CLAUSE.search(text, max(0, end.start() - 10), end.start())
    if mark[0] not in ".!?…":
        return True
    # `islower` would fail on Georgian, whose sentences start with lower-case letters too.
    goes_on = next_word[0] != next_word[0].title()
    if mark[0] in "!?" and end["closing"] and _REPORTING_CLAUSE.match(text, end.end()):
        return False
    if mark != "." or end["closing"]:
        return not goes_on
    before = text[max(0, end.start() - 40) : end.start()]
    word, clause = _BEFORE_WORD.split(before)[-1], regex.split(r"\p{P}", before)[-1]
    is_short = len(unicodedata.normalize("NFD", word)) <= _LONGEST_UNLISTED_ABBREVIATION
    # Some people start a sentence in lower case, so that alone does not make an abbreviation.
    if goes_on and (is_short or has_own_stop):
        return False
    if is_short and has_own_stop and len(clause.split()) <= 4:
        return False  # This is likely a title early in a clause, in a script without capitals.
    if has_own_stop and regex.search(r"\p{Armenian}", word):
        return False  # In Armenian, the dot is a kind of colon.
    return not _is_abbreviation(word, next_word, language_of(language))


def _is_abbreviation(word: str, next_word: str, language: str) -> bool:
    import sentencex

    if not word:  # The dot follows a quotation mark.
        return False
    if word.isdecimal():
        return len(word) < 3 and writes_ordinals_with_dot(language)
    if _INITIALS.fullmatch(word):
        return True
    # sentencex has a list for each language, and shows it only by how it splits a text. It gets
    # just these two words, since it would not end a sentence within quotation marks.
    sample = f"One two {word}. {next_word} three."
    is_latin_name = word.isascii() and word.istitle()  # St. and Rev. occur in text of any language.
    lists = [language, "en"] if is_latin_name else [language]
    return any(len(sentencex.segment(each, sample)) < 2 for each in lists)


def split_sentences(line: str, language: str) -> list[str]:
    if not (ends := sentence_ends(line, language)):
        return [part] if (part := line.strip()) else []
    parts = (line[start:end].strip() for start, end in zip([0, *ends], [*ends, None], strict=True))
    return [part for part in parts if part]


def best_cut(line: str, language: str) -> int:
    """Return the offset of the most natural place to cut `line` near its middle."""
    middle = len(line) // 2
    # Cuts near an end do little, and could make the recursion as deep as the line is long.
    reach = min(0.45 * len(line), 2000)
    start, stop = int(middle - reach), int(middle + reach) + 1
    near = line[start : stop + 20]
    for boundary in (None, *_WEAKER_BOUNDARIES):
        ends = _ends_of(boundary, near) if boundary else sentence_ends(near, language)
        if cuts := [start + end for end in ends if start + end < min(stop, len(line))]:
            return min(cuts, key=lambda cut: abs(cut - middle))
    return middle


def _ends_of(pattern: regex.Pattern[str], text: str) -> list[int]:
    return [match.end() for match in pattern.finditer(text)]


def looks_split(lines: Sequence[str]) -> bool:
    """Return whether the lines seem to be split into subwords already."""
    return sum("▁" in line or "@@ " in line for line in lines) > len(lines) / 100


def looks_tokenised(lines: Sequence[str]) -> bool:
    return sum(line.endswith(" .") for line in lines) > len(lines) / 2
