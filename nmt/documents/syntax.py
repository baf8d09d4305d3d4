"""A file may declare the syntax of its strings, as gettext's flag c-format does.

A declared syntax says what is a directive, and how a character that would start one is escaped.
Addresses, tags and the like are found in every text, by `nmt/text/placeholders.py`.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import regex

from nmt.text.placeholders import ANY_PRINTF, IN_ANY_TEXT, pattern_for


@dataclass(frozen=True, eq=False)
class Syntax:
    # This verbose pattern has a group for each kind that `placeholder_detection.py` knows.
    directives: str = ""
    escapes: Mapping[str, str] = field(default_factory=dict)  # Prose spells characters this way.
    counter: str | None = None  # In a plural message, this directive stands for the number.
    guesses_printf: bool = False  # The program may also fill in %s, though the file does not say.

    @functools.cached_property
    def pattern(self) -> regex.Pattern[str]:
        if self is UNDECLARED:
            return IN_ANY_TEXT
        return pattern_for(self.directives, self.guesses_printf)

    @functools.cached_property
    def _own(self) -> regex.Pattern[str]:
        return regex.compile(self.directives or "(?!)", regex.VERBOSE | regex.VERSION1)

    def directives_in(self, text: str) -> Counter[str]:
        found = self._own.finditer(text)
        return Counter(each[0] for each in found if each.lastgroup != "escape")


UNDECLARED = Syntax(guesses_printf=True)
# Apps mix the conventions of several libraries. vue-i18n links to another string with @:key, and
# i18next with $t(key). vue-i18n and Laravel part plural forms with a bar, and Laravel may put a
# range of numbers before each.
OF_AN_APP = Syntax(
    r"""(?P<variable> @(?:\.\w+)?:(?:[\w.\-]*\w|\([\w.\-]+\)) | \$t\((?:[^()]|\([^()]*\))*+\) )
    | (?P<statement> (?: \ ?\|\ ? | \A(?=.*\|) ) (?: \{\d+\} | [\[\]]-?\w+,\ ?[*\w]+[\[\]] ) \ ?
        | \ \|\  | \| )""",
    guesses_printf=True,
)


def _with_percent(directives: str) -> Syntax:
    return Syntax(f"(?P<escape> %% ) | {directives}", {"%": "%%"})


_NUMBERED = r"(?P<numbered> %L?[1-9]\d? )"
_FIELD = r"\{ (?: [^{}\n] | \{[^{}\n]*\} )*+ \}"
_PRINTF = _with_percent(f"(?P<printf> {ANY_PRINTF} )")
_BRACES = Syntax(
    rf"(?P<code> \{{\{{[^{{}}]*+\}}\}} | \{{\{{ | \}}\}} ) | (?P<brace> {_FIELD} )",
)
# GCC quotes code with %< and %>, and its flag q quotes an argument.
_GCC = _with_percent(
    r"""(?P<code> %<[^%]*%> | %[<>'mR}] )
    | (?P<printf> %<.*?%> | %(?:\d+\$)?[q+\#lwzt]*(?:\.(?:\d+|\*(?:\d+\$)?))?[A-Za-z@{] )"""
)
_LISP = Syntax(
    r"""(?P<escape> ~~ ) | (?P<statement> ~\d*[%&|] | ~[:@]*\n | ~[\d,v\#]*[:@]*[\[\];{}()<>^*_] )
    | (?P<printf> ~(?:[\d,vV\#+\-]|'.)*[:@]*[A-Za-z$?] )""",
    {"~": "~~"},
)
_KDE = Syntax(_NUMBERED, counter="%1")
_BY_FLAG = {
    **dict.fromkeys(["awk", "c", "d", "elisp", "go", "java-printf", "javascript"], _PRINTF),
    **dict.fromkeys(["librep", "lua", "modula2", "objc", "perl", "php", "python"], _PRINTF),
    **dict.fromkeys(["sh-printf", "tcl"], _PRINTF),
    **dict.fromkeys(["c++", "csharp", "python-brace", "rust"], _BRACES),
    **dict.fromkeys(["gcc-internal", "gfc-internal"], _GCC),
    **dict.fromkeys(["lisp", "scheme"], _LISP),
    **dict.fromkeys(["kde", "kde-kuit"], _KDE),
    **dict.fromkeys(["smalltalk", "ycp"], _with_percent(r"(?P<numbered> %[1-9] )")),
    "qt": Syntax(_NUMBERED),
    "qt-plural": Syntax(rf"(?P<printf> %L?n ) | {_NUMBERED}", counter="%n"),
    "boost": _with_percent(
        rf"(?P<numbered> %\d+% | %\|\d+\$[^|]*\| ) | (?P<printf> %\|[^|]*\| | {ANY_PRINTF} )"
    ),
    "object-pascal": _with_percent(
        r"(?P<printf> %(?:(?:\d+|\*)?:)?-?(?:\d+|\*)?(?:\.(?:\d+|\*))?[A-Za-z] )"
    ),
    "ruby": _with_percent(
        rf"(?P<variable> %<\w+>[-+\#\d.]*[a-zA-Z] | %\{{\w+\}} ) | (?P<printf> {ANY_PRINTF} )"
    ),
    "perl-brace": Syntax(r"(?P<brace> \{[A-Za-z_]\w*\} )"),
    "sh": Syntax(r"(?P<variable> \$[A-Za-z_]\w* | \$\{[A-Za-z_]\w*\} | \$ )"),
    # Java's MessageFormat takes one apostrophe for the start of quoted text, and two for one.
    "java": Syntax(
        rf"(?P<escape> '' ) | (?P<code> '[^'{{}}]*[{{}}][^']*' ) | (?P<brace> {_FIELD} )",
        {"'": "''"},
    ),
}


def declared_by(flags: Iterable[str]) -> Syntax:
    """Return the syntax that a PO entry's flags declare. An entry may follow several at once."""
    names = [each.removesuffix("-format") for each in flags if each.endswith("-format")]
    return _combined(tuple(name.removeprefix("possible-") for name in names))


@functools.lru_cache(256)
def _combined(names: tuple[str, ...]) -> Syntax:
    if not (own := list(dict.fromkeys(_BY_FLAG[name] for name in names if name in _BY_FLAG))):
        # A flag such as no-c-format says that a % is prose.
        is_prose = any(_BY_FLAG.get(name.removeprefix("no-")) is _PRINTF for name in names)
        return Syntax() if is_prose else UNDECLARED
    return Syntax(
        " | ".join(each.directives for each in own),
        {plain: escape for each in own for plain, escape in each.escapes.items()},
        next((each.counter for each in own if each.counter), None),
    )
