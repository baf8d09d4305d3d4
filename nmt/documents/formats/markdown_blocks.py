"""Parse the blocks of Markdown, with those that MkDocs, MyST, MDX, Hugo and Jekyll add.

The parser knows only CommonMark. So it is shown a text in which each other block has the form of
one that it knows, on the same lines. Only line numbers are taken from what it sees.
"""

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from nmt import limits
from nmt.documents.formats.front_matter import FrontMatter
from nmt.documents.text_edits import Edits

_MYST = "admonition attention caution danger error hint important note seealso tip warning"
_MYST_ADMONITION = re.compile(
    rf"""^(\ *)(`{{3,}}+)\{{(?:{_MYST.replace(" ", "|")})\}}\ *(.*)
    ((?:\n\ *:[\w-]+:.*)*+) ((?:\n(?!\1\2).*)*+) \n\1\2`*\ *$""",
    re.MULTILINE | re.VERBOSE,
)
# CommonMark would take the indented text of definitions, footnotes, admonitions and tabs for code.
# Each is shown as a list item, whose text is indented just as far.
_AS_COMMONMARK = [
    (r"^( *): {1,3}(?=\S)", r"\1-   "),
    (r"^ {0,3}\[\^[^\]\n]+\]: *$", "-   #"),
    (r"^ {0,3}\[\^[^\]\n]+\]: +", "-   "),
    (
        r'^( *(?:(?:[-*+]|\d+\.) +)*)(?:!!!|\?\?\?\+?|===[!+]?) [\w -]*(?:"(.*)")? *$',
        r"\1-   # \2",
    ),
    (r"^( *):::+ ?\{?\w+\}?(?: +(\w.*)|\[(.+)\] *)$", r"\1# \2\3"),
]
_NEXT_LINE = r"\n(?!\ *(?:```|~~~))"  # No statement goes on across the fence of a code block.
# The parser is shown a horizontal rule, which also ends a paragraph, in place of a formula, the
# edge of a container, an included file, MDX's statements, and code in Jekyll's or Hugo's tags.
_NOT_PROSE = re.compile(
    rf"""^(\ *)(?: \$\$(?:[^$\n]|\n(?!\n))*+\$\$\ * | :::.* | --8<--.* | \([\w.:-]+\)=
    | import\ (?:(?:.|{_NEXT_LINE}(?!\n)){{0,5000}}?\bfrom\ )?['"][^'"\n]+['"];?\ *
    | export\ .*[{{(\[](?:{_NEXT_LINE}(?![}})\]]).*){{0,500}}+\n[}})\]].*
    | export\ (?:const\ |default\ |function\ |let\ |\{{).*(?:{_NEXT_LINE}.+)*+
    | \{{%\ highlight\b(?s:.{{0,20000}}?)\{{%\ endhighlight\ %\}}
    | \{{\{{[<%]\ *(highlight|code|codeblock|mermaid|math|katex)\b
        (?s:.{{0,20000}}?)\{{\{{[<%]\ */\ *\2\ *[>%]\}}\}}\ * )$""",
    re.MULTILINE | re.VERBOSE,
)


def blocks_of(text: str, start: int, environment: dict[str, Any]) -> list[Token]:
    """Parse the text from `start`. `environment` gets the definitions of its links."""
    shown = _MYST_ADMONITION.sub(_without_fences, "\n" * text.count("\n", 0, start) + text[start:])
    for pattern, replacement in _AS_COMMONMARK:
        shown = re.sub(pattern, replacement, shown, flags=re.MULTILINE)
    shown = _NOT_PROSE.sub(lambda found: f"{found[1]}***" + "\n" * found[0].count("\n"), shown)
    parser = MarkdownIt("commonmark", {"maxNesting": limits.INLINE_DEPTH})
    parser.enable("table").disable("inline").block.ruler.before("table", "too_deep", _too_deep)
    return parser.parse(shown, environment)


def structure_of_markdown(text: str) -> list[object]:
    """Return the page's blocks with any code in them, and the names of its values and links."""
    environment: dict[str, Any] = {}
    front_matter = FrontMatter(Edits(text), may_be_rules=True)
    return [
        [each.key for each in front_matter.values],
        *(
            (each.type, each.tag, each.content if each.tag == "code" else "")
            for each in blocks_of(text, front_matter.end, environment)
        ),
        list(environment.get("references", ())),
    ]


def _without_fences(admonition: re.Match[str]) -> str:
    indent, _, title, options, body = admonition.groups()
    return f"{indent}# {title}" + "\n" * options.count("\n") + f"{body}\n{indent}***"


def _too_deep(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Consume a line that is nested too deep, or the parser would skip all that follows."""
    if state.level < limits.INLINE_DEPTH - 2:  # A list and its item take a level each.
        return False
    state.line = line + 1
    state.push("too_deep", "", 0).map = [line, line + 1]
    return True
