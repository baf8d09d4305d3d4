"""Find the words of a text, in any script."""

from typing import NamedTuple

import regex

from nmt.text.scripts import IDEOGRAPHIC, RUN_ON

LARGEST_IN_WORDS = 12  # A translation may spell such numbers out: "2 dogs", "zwei Hunde".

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
