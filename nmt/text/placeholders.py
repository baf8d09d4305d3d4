"""Find the parts of a text that are not language: placeholders, addresses, code and tags."""

import regex

from nmt.text.scripts import IDEOGRAPHIC

_NOT_IN_A_URL = rf"""\s<>"`()\p{{Pi}}\p{{Pf}}„‚，。、；：！？（）{IDEOGRAPHIC}"""
_ARGUMENT = r"(?:\d+\$|\(\w[\w.\-]*\))?"
_WIDTH = r"(?:\d+|\*(?:\d+\$)?)?(?:\.(?:\d+|\*(?:\d+\$)?))?"
_SIZE = r"(?:hh|ll|I32|I64|[hlLqjzt])"

# "50% off" and "100%ig" are prose, unless the file says that the text is a format string.
_AFTER_NO_NUMBER = r"(?<!(?<![%\d]|%L)\d{1,20})"
_LIKELY_PRINTF = rf"""{_AFTER_NO_NUMBER}%{_ARGUMENT}[-+\#0']*{_WIDTH}
    (?: {_SIZE}?[diufxXsceEgGp@] | (?!L\d)[A-Za-z](?!\p{{L}}) )"""
ANY_PRINTF = rf"""%{_ARGUMENT}[-+\#0'\ _^]*{_WIDTH}
    (?: {_SIZE}?[diouxXfFeEgGaAscpn] | <PRI\w+> | [A-Za-z@] )"""

# These match a template engine's code, which prints something or controls what is printed.
_PRINTS = r"""\{\{(?![\#/<%^]|\s*else\b)[^{}]{1,500}\}\} | <%[=-].{0,2000}?%>
    | <\?(?:=|php\s+echo\b).{0,2000}?\?>"""
_STEERS = r"\{%.{0,2000}?%\} | \{\{[^{}]{1,500}\}\} | <%.{0,20000}?%> | <\?php\b.{0,20000}?\?>"
_COMMENTS = r"""\{\{!.{0,2000}?\}\} | <%(?:\#|--).{0,2000}?%>
    | \{%-?\ *comment\b(?s:.{0,2000}?)endcomment\ *-?%\}"""
TEMPLATE = regex.compile(
    rf"(?P<comment>{_COMMENTS}) | (?P<prints>{_PRINTS}) | {_STEERS}", regex.VERBOSE | regex.DOTALL
)

_LINK_TARGET = r"\((?:\{\{[^{}]{1,200}\}\}|[^\s()]){1,2000}+\)"
# A name without http:// or www. is an address if it has one of these endings, or a path.
_DOMAIN = (
    r"(?<![\w.@/\-])(?:[a-z0-9][a-z0-9\-]*+\.)+(?:(?:com|org|net|edu|gov|io)\b|[a-z]{2,3}(?=/\w))"
)
_IN_A_URL = rf"(?:[^{_NOT_IN_A_URL}]|\([^\s()]{{0,200}}\))+(?<![.,;:!?'\]*])"
# BBCode and WordPress's shortcodes differ from words in brackets by an attribute or an end tag.
_SHORTCODE = r"""\[/[a-z][\w\-]*+\] | \[(?:b|i|u|s|url|color|size)(?:=[^\]\s]{1,500})?\]
    | \[[a-z][\w\-]*+(?:(?:\ [\w\-]++)?=(?:"[^"\n]{0,500}"|'[^'\n]{0,500}'|[^\s\]"']++))++\ ?/?\]
    | \[(?P<shortcode>[a-z][\w\-]*+)\](?=(?s:.{0,2000}?)\[/(?P=shortcode)\])"""
_FILE_TYPES = (
    "cfg conf csv docx exe html? ini jpe?g js json log md pdf png py sh toml txt xml ya?ml zip"
)
# A whole text such as "MMM d, yyyy" is the pattern of a date or a time.
_DATE_PATTERN = r"""\A(?=.{0,40}(?:yy|YY|MM|dd|DD|HH|hh|:mm))
    (?:(?:y+|Y+|M+|L+|d+|Do|D+|E+|H+|h+|m+|s+|S+|[aAzZ])(?:[\ ,./:\-]++|\Z)){2,}+\Z"""

# The first kind that matches counts, and its group's name tells the kind.
_KINDS = rf"""
    (?P<escape> %% | &(?:[A-Za-z][A-Za-z0-9]{{1,30}}|\#\d{{1,7}}|\#[xX][0-9A-Fa-f]{{1,6}}); )
  | (?P<comment> <!--(?s:.{{0,2000}}?)--> | \{{\#.{{0,500}}?\#\}} | {_COMMENTS} )
  | (?P<colour_end> \x1b\[0*m ) | (?P<colour_start> \x1b\[[\d;]*+m )
  | (?P<symbol> \x1b\[[\d;?]*+[A-Za-z] )
  | (?P<code> <(?P<element>code|kbd|samp|var|tt)\b[^<>]*>.{{0,500}}?</(?P=element)>
      | \[(?P<element>code|img)\b[^\]]*\](?s:.{{0,2000}}?)\[/(?P=element)\]
      | (?::[\w:]{{1,30}}:)?(?P<ticks>``?)[^`\n]{{1,500}}(?P=ticks)
      | (?<![\w\-])--[a-z][\w\-]*+ | (?<![^\s(\[])-[a-z](?![\w\-'’]) )
  | (?P<address> (?<![A-Za-z])(?:[a-z]{{2,10}}://|mailto:|www\.){_IN_A_URL}
      | {_DOMAIN}(?![\w.\-]*+@)(?:(?=/\w){_IN_A_URL})?(?!\.\w)
      | (?<![\w.+\-])[A-Za-z0-9_.+\-]{{1,64}}@[A-Za-z0-9\-]++(?:\.[A-Za-z0-9\-]++)+
      | (?<![\w@&\#])(?:@[A-Za-z_]\w*+(?:@[\w\-]++(?:\.[\w\-]++)+)?|\#\p{{L}}\w++) )
  | (?P<tag> </?(?:[A-Za-z][\w:.\-]*+|\d++)
        (?:\s++[\w:.@\-]++(?:=(?:"[^"]{{0,2000}}"|'[^']{{0,2000}}'|[^\s<>"']++))?)*+\s*+/?>
      | {_SHORTCODE} )
  | (?P<link_start> \[(?=[^\[\]\n]{{1,500}}\]{_LINK_TARGET}) )
  | (?P<link_end> \]{_LINK_TARGET} )
  | (?P<strong_start> (?<![\w*])\*\*(?=[^\s*.,;:!?)]) )
  | (?P<strong_end> (?<=[^\s*])\*\*(?![\w*]) )
  | (?P<struck_start> (?<![\w~])~~(?=[^\s~.,;:!?)]) )
  | (?P<struck_end> (?<=[^\s~])~~(?![\w~]) )
  | (?P<expression> (?!\{{\{{\{{)(?:{_PRINTS}) )
  | (?P<statement> {_STEERS} )
  | (?P<brace> [$%\#]?\{{
        (?: [^{{}}\n]{{1,200}}+ | \{{[^{{}}\n]{{0,200}}+\}} | \{{\{{[\w.\ ]++\}}\}} ){{0,9}}+ \}} )
  | (?P<variable> %[A-Z_][A-Z0-9_]++% | \$t?\([A-Za-z_][\w.:]*+\)
      | (?<!\w)\$[A-Za-z_][A-Za-z0-9_]*+\$?
      | \$[1-9](?![.,]?\d) | \[X\d+X\] | %\#@\w++@ | %<\w++>[\d.]*+[a-z]
      | (?<!\S):[a-z_]{{2,}}+(?![\w:]) )
  PRINTF
  | (?P<name> (?<![\w./\\\-])(?:
        (?:~|\.\.?)?(?:/[\w.\-]*\w){{2,}}+/? | [A-Z]:(?:\\[\w.\-]*\w)+
      | [A-Za-z0-9_][A-Za-z0-9_./\-]{{0,200}}\.(?:{_FILE_TYPES.replace(" ", "|")})\b
      | [A-Za-z][A-Za-z0-9]*+(?:_[A-Za-z0-9]++)++\b ) )
  | (?P<symbol> (?:(?=[[\p{{So}}\p{{Extended_Pictographic}}←-⇿]--[°℃℉№▁]])\X)+ )
"""
# Every kind starts with a character that is no letter, or with a word that has a mark inside.
# Looking for that first spares ordinary words the long list of kinds.
_POSSIBLE_START = r"""(?= [[^\p{L}\s]\p{Extended_Pictographic}]
    | (?<![A-Za-z]) [A-Za-z][A-Za-z0-9+\-]{0,200}+ [.:@_/]\S )"""
_GUESSED_PRINTF = rf"""| (?P<printf> {_LIKELY_PRINTF} )
    | (?P<numbered> {_AFTER_NO_NUMBER}%L?[1-9]\d?(?!\d) )"""


def pattern_for(directives: str, guesses_printf: bool) -> regex.Pattern[str]:
    """Compile the pattern for a text whose file declares `directives`, which count first."""
    kinds = _KINDS.replace("PRINTF", _GUESSED_PRINTF if guesses_printf else "")
    first = f"{directives} |" if directives else ""
    pattern = f"{first} (?P<name> {_DATE_PATTERN} ) | {_POSSIBLE_START} (?:{kinds})"
    return regex.compile(pattern, regex.VERBOSE | regex.VERSION1)


IN_ANY_TEXT = pattern_for("", guesses_printf=True)


def placeholders_in(text: str) -> list[str]:
    """Return the placeholders in `text` that a translation must keep unchanged."""
    found = IN_ANY_TEXT.finditer(text)
    return [match[0] for match in found if match.lastgroup not in ("escape", "symbol")]
