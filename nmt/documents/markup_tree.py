"""Parse XML and HTML into a tree whose nodes know where they stand in the text.

lxml and html5lib forget that, and would write every tag back in a spelling of their own.
"""

import html
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import NamedTuple

from nmt import limits
from nmt.documents import html_elements
from nmt.errors import NmtError
from nmt.formats.markup import parse_elements
from nmt.text.placeholders import TEMPLATE

TEXT, OTHER = "#text", "#other"  # Nodes that are not elements have these names.

_XML_TOKEN = re.compile(
    r"""<!\[CDATA\[(?P<cdata>.*?)\]\]> | <!--.*?--> | <\?.*?\?>
    | <!DOCTYPE (?:[^>\[]|\[.*?\])*+ >
    | </(?P<end>[^>]++)>
    | <(?P<start>[^\s/>]++) (?:[^>"']++|"[^"]*+"|'[^']*+')*+ >
    | (?P<text>[^<]++)""",
    re.VERBOSE | re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""([^\s/>=]++)(?:\s*+=\s*+("[^"]*+"|'[^']*+'|[^\s>]*+))?""")
_TAG_NAME = re.compile(r"<[^\s/>]++")
NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# HTML lets some end tags be left out. Each start tag here maps to the open elements that it ends.
_CELLS = {"td", "th"}
_ENDED_BY = {
    "li": {"li"},
    "option": {"option"},
    "optgroup": {"option", "optgroup"},
    "tr": {"tr", *_CELLS},
    **{name: {"dt", "dd"} for name in ("dt", "dd")},
    **{name: {"rt", "rp"} for name in ("rt", "rp")},
    **dict.fromkeys(_CELLS, _CELLS),
    **{name: {"thead", "tbody", "tr", *_CELLS} for name in ("tbody", "tfoot")},
}


class Attribute(NamedTuple):
    value: str
    start: int  # `start` and `end` span the value with its quotation marks.
    end: int


@dataclass(eq=False)
class Node:
    name: str
    start: int
    inner_start: int  # This is the offset after the start tag.
    inner_end: int  # This is the offset of the end tag, or `end` if there is none.
    end: int
    text: str = ""  # A text node has its text here, with entities resolved.
    attributes: dict[str, Attribute] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)

    @property
    def local_name(self) -> str:
        return self.name.rpartition(":")[2]

    @property
    def prefix(self) -> str:
        """Return the namespace's prefix with its colon, or an empty string."""
        return self.name.removesuffix(self.local_name)

    @property
    def values(self) -> dict[str, str]:
        return {name: attribute.value for name, attribute in self.attributes.items()}

    def get(self, attribute: str) -> str:
        return self.attributes[attribute].value if attribute in self.attributes else ""

    def child(self, local_name: str) -> "Node | None":
        return next((each for each in self.children if each.local_name == local_name), None)

    def descendants(self) -> Iterator["Node"]:
        waiting = self.children[::-1]
        while waiting:
            yield (node := waiting.pop())
            waiting += node.children[::-1]

    def all_text(self) -> str:
        return "".join(each.text for each in self.descendants())


def line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", text))]


def xml_text(text: str) -> str:
    return html.escape(NOT_IN_XML.sub("", text), quote=False).replace("\r", "&#13;")


def with_attributes(start_tag: str, values: Mapping[str, str]) -> str:
    """Set attributes in a start tag. Those that it has are changed in place, and others added."""
    for name, value in values.items():
        quoted = f'"{html.escape(value)}"'
        if old := _attributes(start_tag, 0, str).get(name):
            start_tag = start_tag[: old.start] + quoted + start_tag[old.end :]
        else:
            end = len(re.sub(r"\s*/?>$", "", start_tag))
            start_tag = f"{start_tag[:end]} {name}={quoted}{start_tag[end:]}"
    return start_tag


def attributes_of(start_tag: str) -> dict[str, str]:
    """Return the attributes of an HTML tag that stands by itself, as within a message."""
    return {name: each.value for name, each in _attributes(start_tag, 0, str.lower).items()}


def parse_xml(text: str, name: str) -> Node:
    """Parse an XML document and return its root element."""
    if "<!ENTITY" in text[:65536]:
        raise NmtError(
            f"{name} defines entities, which are not read. Put their text in their place."
        )
    # Check that the XML is well formed, since only then can a pattern split it into tokens.
    for _ in parse_elements([text], name, "none"):
        pass
    tree = _Builder(text, name)
    for token in _XML_TOKEN.finditer(text):
        if token["start"]:
            attributes = _attributes(token[0], token.start(), str)
            tree.open(token["start"], *token.span(), attributes, token[0].endswith("/>"))
        elif token["end"]:
            tree.close(*token.span())
        elif token["text"] or token["cdata"]:
            tree.add(TEXT, *token.span(), token["cdata"] or html.unescape(token["text"]))
        else:
            tree.add(OTHER, *token.span())
    return next(each for each in tree.stack[0].children if each.name not in (TEXT, OTHER))


def structure_of_xml(text: str, *names: str) -> int:
    """Check that the XML is well formed, and count its elements with these local names."""
    return sum(1 for _ in parse_elements([text], "The translation", *names))


def parse_html(text: str, name: str, start: int = 0, end: int | None = None) -> Node:
    """Parse the HTML from `start` to `end`, and return a nameless node that holds all of it."""
    end = len(text) if end is None else end
    # The <, > and quotation marks of a template's code are not HTML's.
    masked = TEMPLATE.sub(lambda code: re.sub(r"[<>&\"']", "_", code[0]), text[start:end])
    tokens, tree = _HtmlTokens(masked), _Builder(text, name)
    starts = [start + offset for offset, *_ in tokens.found]
    for (_, kind, tag), first, last in zip(tokens.found, starts, [*starts[1:], end], strict=False):
        if kind in ("start", "empty"):
            _close_implied(tree, tag, first)
            attributes = _attributes(masked[first - start : last - start], first, str.lower)
            tree.open(tag, first, last, attributes, kind == "empty" or tag in html_elements.VOID)
        elif kind == "end" and any(each.name == tag for each in tree.stack):
            while tree.stack[-1].name != tag:
                tree.close(first, first)
            tree.close(first, last)
        elif kind == "text":
            tree.add(TEXT, first, last, html.unescape(text[first:last]))
        else:
            tree.add(OTHER, first, last)
    while tree.stack[1:]:
        tree.close(end, end)
    return tree.stack[0]


def _close_implied(tree: "_Builder", tag: str, offset: int) -> None:
    ended = _ENDED_BY.get(tag, set())
    if tag in html_elements.BLOCK - {"button", "label", "select", "option", "optgroup"}:
        ended = ended | {"p"}
    for depth in reversed(range(1, len(tree.stack))):
        if (name := tree.stack[depth].name) in ended:
            while tree.stack[depth:]:
                tree.close(offset, offset)
        elif name not in html_elements.PHRASING:
            return


def _attributes(tag: str, offset: int, spelling: Callable[[str], str]) -> dict[str, Attribute]:
    """Return the attributes of a start tag that stands at `offset` in the text."""
    found: dict[str, Attribute] = {}
    name = _TAG_NAME.match(tag)
    for match in _ATTRIBUTE.finditer(tag, name.end() if name else 0, len(tag) - 1):
        value = match[2] or ""
        value = html.unescape(value[1:-1] if value.startswith(('"', "'")) else value)
        start, end = match.span(2) if match[2] is not None else (match.end(), match.end())
        found.setdefault(spelling(match[1]), Attribute(value, offset + start, offset + end))
    return found


class _Builder:
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self.stack = [Node("", 0, 0, len(text), len(text))]

    def add(self, name: str, start: int, end: int, text: str = "") -> Node:
        self.stack[-1].children.append(node := Node(name, start, end, end, end, text))
        return node

    def open(
        self, name: str, start: int, end: int, attributes: dict[str, Attribute], is_empty: bool
    ) -> None:
        node = self.add(name, start, end)
        node.attributes = attributes
        if not is_empty:
            self.stack.append(node)
        if len(self.stack) > limits.DOCUMENT_DEPTH:
            line = self.text.count("\n", 0, start) + 1
            raise NmtError(
                f"{self.name}, line {line}: elements are nested over {limits.DOCUMENT_DEPTH} deep. "
                "Is an end tag missing?"
            )

    def close(self, start: int, end: int) -> None:
        node = self.stack.pop()
        node.inner_end, node.end = start, end


class _HtmlTokens(HTMLParser):
    """This parser lists each token's offset, kind and tag. A token ends where the next starts."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.found: list[tuple[int, str, str]] = []
        self._line_starts = line_starts(text)
        self.feed(text)
        self._add("other")  # What the parser holds back is a tag that never ends, or plain text.
        if not self.rawdata.startswith("<"):
            self.found.pop()
            self.close()

    def _add(self, kind: str, tag: str = "") -> None:
        line, column = self.getpos()
        if kind != "text" or not self.found or self.found[-1][1] != "text":
            self.found.append((self._line_starts[line - 1] + column, kind, tag))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._add("start", tag)

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        self._add("empty", tag)

    def handle_endtag(self, tag: str) -> None:
        self._add("end", tag)

    def handle_data(self, data: str) -> None:
        self._add("text")

    def handle_comment(self, data: str) -> None:
        self._add("other")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        """Read "<![" as a comment, as browsers do. Some Python releases fail an assertion."""
        return self.parse_bogus_comment(i)
