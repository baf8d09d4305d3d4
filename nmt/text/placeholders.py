"""What stands within a text but is not language: placeholders, addresses, code and tags."""

import regex

from nmt.text.scripts import IDEOGRAPHIC

_NOT_IN_A_URL = rf"""\s<>"`()\p{{Pi}}\p{{Pf}}„‚，。、；：！？（）{IDEOGRAPHIC}"""
_ARGUMENT = r"(?:\d+\$|\(\w[\w.\-]*\))?"
_WIDTH = r"(?:\d+|\*(?:\d+\$)?)?(?:\.(?:\d+|\*(?:\d+\$)?))?"
_SIZE = r"(?:hh|ll|[hlLqjzt])"

# "50% off" and "100%ig" are prose, unless the file says that the text is a format string.
_LIKELY_PRINTF = rf"""(?<!\d)%{_ARGUMENT}[-+\#0']*{_WIDTH}
    (?: {_SIZE}?[diufxXsceEgGp@] | (?!L\d)[A-Za-z](?!\p{{L}}) )"""
_ANY_PRINTF = rf"""%{_ARGUMENT}[-+\#0'\ _^]*{_WIDTH}
    (?: {_SIZE}?[diouxXfFeEgGaAscpn] | <PRI\w+> | [A-Za-z@] )"""

# The first kind that matches counts, and its group's name tells the kind.
_KINDS = rf"""
    (?P<escape> %% | &(?:[A-Za-z][A-Za-z0-9]{{1,30}}|\#\d{{1,7}}|\#[xX][0-9A-Fa-f]{{1,6}}); )
  | (?P<code> <(?P<element>code|kbd|samp|var|tt)\b[^<>]*>.{{0,500}}?</(?P=element)>
      | (?::[\w:]{{1,30}}:)?(?P<ticks>``?)[^`\n]{{1,500}}(?P=ticks)
      | (?<![\w\-])--[a-z][\w\-]*+ )
  | (?P<address> (?<![A-Za-z])(?:[a-z]{{2,10}}://|mailto:|www\.)
        (?:[^{_NOT_IN_A_URL}]|\([^\s()]{{0,200}}\))+(?<![.,;:!?'\]*])
      | (?<![\w.+\-])[A-Za-z0-9_.+\-]{{1,64}}@[A-Za-z0-9\-]++(?:\.[A-Za-z0-9\-]++)+
      | (?<![\w@&\#])(?:@[A-Za-z_]\w*+(?:@[\w\-]++(?:\.[\w\-]++)+)?|\#\p{{L}}\w++) )
  | (?P<tag> </?(?:[A-Za-z][\w:.\-]*+|\d++)
        (?:\s++[\w:.@\-]++(?:=(?:"[^"]{{0,2000}}"|'[^']{{0,2000}}'|[^\s<>"']++))?)*+\s*+/?>
      | \[/?(?:b|i|u|url|color|size)(?:=[^\]\s]{{1,500}})?\] )
  | (?P<link_start> \[(?=[^\[\]\n]{{1,500}}\]\([^\s()]{{1,2000}}\)) )
  | (?P<link_end> \]\([^\s()]{{1,2000}}\) )
  | (?P<strong_start> (?<![\w*])\*\*(?=[^\s*.,;:!?)]) )
  | (?P<strong_end> (?<=[^\s*])\*\*(?![\w*]) )
  | (?P<statement> \{{%.{{0,500}}?%\}} | \{{\#.{{0,500}}?\#\}}
      | \{{\{{[\#/<%][^{{}}]{{1,500}}\}}\}} )
  | (?P<brace> [$%\#]?\{{
        (?: [^{{}}\n]{{1,200}}+ | \{{[^{{}}\n]{{0,200}}+\}} | \{{\{{[\w.\ ]++\}}\}} ){{0,9}}+ \}} )
  | (?P<variable> %[A-Z_][A-Z0-9_]++% | \$\([A-Za-z_]\w*+\) | (?<!\w)\$[A-Za-z_][A-Za-z0-9_]*+\$?
      | \$[1-9](?![.,]?\d) | \[X\d+X\] )
  | (?P<printf> PRINTF )
  | (?P<numbered> (?<!\d)%L?[1-9]\d?(?!\d) )
  | (?P<symbol> (?:(?=[[\p{{So}}\p{{Extended_Pictographic}}←-⇿]--[°℃℉№]])\X)+ )
"""
_FLAGS = regex.VERBOSE | regex.VERSION1
IN_ANY_TEXT = regex.compile(_KINDS.replace("PRINTF", _LIKELY_PRINTF), _FLAGS)
IN_A_FORMAT_STRING = regex.compile(_KINDS.replace("PRINTF", _ANY_PRINTF), _FLAGS)


def placeholders_in(text: str) -> list[str]:
    """Those that a translation must have unchanged."""
    found = IN_ANY_TEXT.finditer(text)
    return [match[0] for match in found if match.lastgroup not in ("escape", "symbol")]
