"""Find the words of a text, in any script."""

import re
import unicodedata
from typing import NamedTuple

import regex

from nmt.text.scripts import IDEOGRAPHIC, RUN_ON

LARGEST_IN_WORDS = 12  # A translation may spell such numbers out: "2 dogs", "zwei Hunde".

_THOUSANDS = re.compile(r"(?<=\d)[.,'’\s](?=\d{3}(?!\d))")
_LETTER = rf"[\w--{IDEOGRAPHIC}--{RUN_ON}]"
# A hyphen or a decimal mark stays within its word, and so does the apostrophe of "it's" or
# "aujourd'hui". That of "l'eau" ends a word, since what follows it is the noun.
_WORD = regex.compile(
    rf"""(?:[cdjlmnstCDJLMNST]|[qQ]u|[dD]ell|[uU]n)['’](?=\p{{L}}{{3}})
    | {_LETTER}+ (?: (?:[-'’]|(?<=\d)[.,:](?=\d)) {_LETTER}+ )*
    | (?=\S)\X""",
    regex.VERBOSE | regex.VERSION1,
)


class Span(NamedTuple):
    start: int
    end: int


def word_spans(text: str) -> list[Span]:
    """Return each word's span. Each punctuation mark or unspaced script's character is a word."""
    # By default `regex` gives up the interpreter's lock for each word, which slows a server.
    return [Span(*match.span()) for match in _WORD.finditer(text, concurrent=False)]


def numbers_in(text: str) -> set[str]:
    """Return the text's runs of digits, whatever their script, their grouping and their order."""
    runs = re.findall(r"\d+", _THOUSANDS.sub("", text))
    in_ascii = ("".join(str(unicodedata.digit(digit)) for digit in run) for run in runs)
    return {run.lstrip("0") for run in in_ascii} - {""}
