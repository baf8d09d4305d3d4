"""Translate web pages, and fragments of them."""

import functools
import html
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import regex

from nmt.documents import html_elements
from nmt.documents.document import Document
from nmt.documents.formats.front_matter import FrontMatter
from nmt.documents.hidden_text import StyleSheets
from nmt.documents.inline_codes import Code, Piece, Role, Unit, has_letters, looks_like_prose
from nmt.documents.markup_tree import OTHER, TEXT, Node, parse_html
from nmt.documents.stated_language import (
    LANGUAGE_ATTRIBUTES,
    DocumentLanguages,
    is_content_language,
    language_in,
    language_of_page,
)
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job
from nmt.formats.markup import XML_ENCODING
from nmt.text.languages import is_right_to_left, short_code
from nmt.text.placeholders import IN_ANY_TEXT, TEMPLATE

_CHARSET = r"""(?i)<meta\b[^>]*charset\s*=\s*["']?([\w-]+)"""
_WHITE_SPACE = re.compile(r"[ \t\n\r\f]+")
# Elements of these classes are not translated. The text of an icon is its name.
_NOT_PROSE = re.compile(r"notranslate|material-(icons|symbols).*")
_WITH_PROSE = ("alt", "title", "placeholder", "aria-label", "aria-description", "aria-placeholder")
_ALSO_WITH_PROSE = {
    "table": "summary",
    "th": "abbr",
    **dict.fromkeys(["option", "optgroup", "track"], "label"),
}
_MOST_NESTED_ASIDES = 20  # Each level takes several calls, and Python limits the recursion depth.
_META_WITH_PROSE = re.compile(
    r"(?i)description|keywords|(og|twitter):(title|description|image:alt)"
)


def read_html(job: Job) -> Document:
    is_xhtml = job.data.lstrip().startswith(b"<?xml")
    text = job.text(XML_ENCODING if is_xhtml else _CHARSET)
    edits = Edits(re.sub(_CHARSET, _as_utf8, text))
    front_matter = FrontMatter(edits, may_be_rules=False)
    root = parse_html(edits.text, job.name, front_matter.end)
    languages = DocumentLanguages(job, language_of_page(root) or front_matter.language)
    front_matter.add(job)
    # A browser would not take a page for UTF-8 unless it says so.
    is_ascii = bool(root.child("html")) and edits.text.isascii() and not is_xhtml
    only_ascii = is_ascii and not re.search(_CHARSET, edits.text)
    Page(edits, root, languages, only_ascii).add(root)
    return Document(job, [edits], structure_of_html)


def read_fragment(job: Job) -> Document:
    """Read a fragment of HTML, which is UTF-8."""
    edits = Edits(job.data.decode())
    root = parse_html(edits.text, job.name)
    Page(edits, root, DocumentLanguages(job, language_of_page(root))).add(root)
    return Document(job, [edits], structure_of_html)


def structure_of_html(text: str) -> Counter[tuple[str, str]]:
    """Count each kind of element within each kind of block. A translation may reorder them."""
    found, waiting = Counter[tuple[str, str]](), [("", parse_html(text, "The translation"))]
    while waiting:
        block, node = waiting.pop()
        found[block, node.name] += 1
        block = node.name if node.name in html_elements.BLOCK else block
        waiting += [(block, each) for each in node.children if each.name != TEXT]
    return found


def _as_utf8(meta: re.Match[str]) -> str:
    return meta[0] if meta[1].lower() == "utf-8" else meta[0].removesuffix(meta[1]) + "UTF-8"


class Page:
    """A page finds the units in a tree of HTML. Each code's `native` is a range of the text."""

    def __init__(
        self, edits: Edits, root: Node, languages: DocumentLanguages, only_ascii: bool = False
    ) -> None:
        self.edits, self.languages, self.only_ascii = edits, languages, only_ascii
        self.styles = StyleSheets(root)
        self._is_inline: dict[Node, bool] = {}
        self._open_runs = 0  # This counts the texts that enclose the one being read.

    def add(self, parent: Node, is_wanted: bool = True, language: str | None = None) -> None:
        """Add the units within `parent`. `language` is its language, if that is not the source."""
        for is_inline, run in itertools.groupby(parent.children, self._flows):
            nodes = list(run)
            if is_inline and is_wanted and not language:
                self._add_run(nodes)
                continue
            for node in nodes:
                self._add_apart(node, is_wanted, language)

    def _add_apart(self, node: Node, is_wanted: bool = True, language: str | None = None) -> None:
        """Add an element whose text is no part of a sentence around it."""
        is_wanted = _is_wanted(node, is_wanted)
        if stated := language_in(node.values):
            language = stated if self.languages.is_other(stated) else None
            if is_wanted and language and has_letters(node.all_text()):
                self.languages.leave(self.edits.place(node.start), language)
        if is_wanted and not language:
            self._add_attributes(node)
            if node.name == "svg":
                for each in node.descendants():
                    if each.name in ("text", "title", "desc", "foreignobject"):
                        self.add(each, _is_wanted(each, True))
                return
            is_plain = all(each.name == TEXT for each in node.children)
            if node.name in ("pre", "textarea") and is_plain and looks_like_prose(node.all_text()):
                self._leave(node.start, f"the text in <{node.name}> is taken for code or data")
        self.add(node, is_wanted and not _is_verbatim(node), language)

    def _leave(self, offset: int, reason: str) -> None:
        self.languages.job.leave(self.edits.place(offset), reason)

    def _stays_whole(self, node: Node) -> bool:
        """Tell whether the sentence around an element gets a placeholder in its place."""
        stated = language_in(node.values)
        is_other = stated is not None and self.languages.is_other(stated)
        return is_other or _is_verbatim(node) or not _is_wanted(node, True)

    def _flows(self, node: Node) -> bool:
        """Tell whether a node can be part of a sentence."""
        if node not in self._is_inline:
            name, aside = node.name, self.styles.aside_of(node)
            is_phrasing = name in (TEXT, OTHER) or name in html_elements.PHRASING or "-" in name
            if aside or self._stays_whole(node):
                is_whole = True
            else:
                is_whole = name == "picture" or all(map(self._flows, node.children))
            # A hidden block does not end a sentence, since the reader does not see it.
            self._is_inline[node] = (is_phrasing and is_whole) or aside == "hidden"
        return self._is_inline[node]

    def _add_run(self, nodes: list[Node]) -> None:
        self._open_runs += 1
        pieces = list(self._pieces(nodes))
        self._open_runs -= 1
        if any(isinstance(each, str) and has_letters(each) for each in pieces):
            first = next(each for each in nodes if each.name != TEXT or each.text.strip())
            unit = Unit(pieces, self.edits.place(first.start), is_literal=True)
            self.edits.translate(nodes[0].start, nodes[-1].end, unit, self._written)

    def _pieces(self, nodes: Sequence[Node]) -> Iterator[Piece]:
        # In a menu, links stand side by side with no words between them.
        is_list = not any(has_letters(each.text) for each in nodes)
        for node in nodes:
            if node.name == TEXT:
                yield from self._text(node, node is nodes[0], node is nodes[-1], is_list)
                continue
            aside = self.styles.aside_of(node) if self._open_runs < _MOST_NESTED_ASIDES else ""
            if is_apart := aside or self._stays_whole(node):
                self._add_apart(node)
            else:
                self._add_attributes(node)
            is_item = is_list and node.name in ("a", "span")
            if is_item and regex.match(r"\s*\p{Lu}", node.all_text()):
                yield Code(Role.BREAK, (node.start, node.start))
            if is_apart:
                is_word = node.all_text().strip() and node.name != "svg" and not aside
                yield Code(Role.WORD if is_word else Role.MARK, (node.start, node.end))
                if aside == "struck" and re.fullmatch(r"(?s)\s(.*\s)?", node.all_text()):
                    yield " "  # The struck text may hold the only spaces between its neighbours.
            elif node.name == "sup" and node.child("a"):  # This is a footnote's mark.
                if looks_like_prose(node.all_text()):
                    self.add(node)
                yield Code(Role.MARK, (node.start, node.end))
            elif node.name in ("br", "input"):
                yield Code(Role.LINE if node.name == "br" else Role.BREAK, (node.start, node.end))
            elif node.inner_end < node.end:
                yield Code(Role.OPEN, (node.start, node.inner_start))
                yield from self._pieces(node.children)
                yield Code(Role.CLOSE, (node.inner_end, node.end))
            else:  # The element has no end tag.
                yield Code(Role.MARK, (node.start, node.inner_start))
                yield from self._pieces(node.children)

    def _text(self, node: Node, is_first: bool, is_last: bool, is_list: bool) -> Iterator[Piece]:
        """Yield a text node's pieces. Line ends are kept at its edges, and become spaces within."""
        source = self.edits.text[node.start : node.end]
        start = node.start + (len(source) - len(source.lstrip(" \t\n")) if is_first else 0)
        end = max(start, node.start + len(source.rstrip(" \t\n")) if is_last else node.end)
        if is_list and source.isspace():
            start = end = node.end
        if start > node.start:
            yield _white(self.edits.text, node.start, start)
        for code in TEMPLATE.finditer(self.edits.text, start, end):
            yield self._prose(start, code.start())
            role = Role.WORD if code["prints"] else Role.MARK if code["comment"] else Role.BREAK
            yield Code(role, code.span())
            start = code.end()
        yield self._prose(start, end)
        if end < node.end:
            yield _white(self.edits.text, end, node.end)

    def _prose(self, start: int, end: int) -> str:
        return _WHITE_SPACE.sub(" ", html.unescape(self.edits.text[start:end]))

    def _relabel(self, node: Node, target: str) -> None:
        """Update the language and the text direction that an element states, to suit `target`."""
        values: dict[str, str] = {
            key: short_code(target)
            for key in LANGUAGE_ATTRIBUTES
            if language_in({key: node.get(key)})
        }
        if is_content_language(node):
            values["content"] = short_code(target)
        if node.get("dir") in ("ltr", "rtl") and (values or node.name in ("html", "body")):
            values["dir"] = "rtl" if is_right_to_left(target) else "ltr"
        elif node.name == "html" and is_right_to_left(target):
            values["dir"] = "rtl"
        end = node.inner_start - 1
        for key, value in values.items():
            if (old := node.attributes.get(key)) and old.end > old.start:
                self.edits.replace(old.start, old.end, f'"{value}"')
            elif not old:
                self.edits.replace(end, end, f' {key}="{value}"')

    def _add_attributes(self, node: Node) -> None:
        if self.languages.target:
            self._relabel(node, self.languages.target)
        label = " ".join(node.all_text().split()) if node.name == "option" else ""
        if has_letters(label) and "value" not in node.attributes and not TEMPLATE.search(label):
            # Without a value, a form sends the option's text, which is about to change.
            end = node.inner_start - 1
            self.edits.replace(end, end, f' value="{html.escape(label)}"')
        names = [*_WITH_PROSE, _ALSO_WITH_PROSE.get(node.name, "")]
        kind = node.get("type").lower()
        # The value of a button with a name is sent to the server, which expects the old one.
        if node.name == "input" and kind in ("submit", "reset", "button"):
            if not node.get("name"):
                names.append("value")
            elif has_letters(node.get("value")):
                self._leave(node.start, "a form sends this button's label to its server")
        if looks_like_prose(node.get("srcdoc")):
            self._leave(node.start, "a page within the attribute srcdoc is not translated")
        topic = node.get("name") or node.get("property")
        if node.name == "meta" and _META_WITH_PROSE.fullmatch(topic):
            names.append("content")
        for name in names:
            value, start, end = node.attributes.get(name, ("", 0, 0))
            if TEMPLATE.search(self.edits.text, start, end):
                if has_letters(TEMPLATE.sub("", self.edits.text[start:end])):
                    self._leave(start, f"the attribute {name} holds a template's code")
            elif has_letters(value):
                unit = Unit(
                    [_WHITE_SPACE.sub(" ", value)], self.edits.place(start), is_literal=True
                )
                quote = "'" if self.edits.text[start] == "'" else '"'
                self.edits.translate(start, end, unit, functools.partial(self._value, quote))

    def _written(self, pieces: list[Piece]) -> str:
        return "".join(
            self._escaped(each) if isinstance(each, str) else self.edits.between(*each.native)
            for each in pieces
        )

    def _value(self, quote: str, pieces: list[Piece]) -> str:
        return quote + self._written(pieces).replace(quote, html.escape(quote)) + quote

    def _escaped(self, text: str) -> str:
        text = html.escape(text, quote=False).replace("\N{NO-BREAK SPACE}", "&#160;")
        return text.encode("ascii", "xmlcharrefreplace").decode() if self.only_ascii else text


def _white(text: str, start: int, end: int) -> Piece:
    return Code(Role.SPACE, (start, end)) if "\n" in text[start:end] else " "


def _is_verbatim(node: Node) -> bool:
    # Tags may divide an address or a hashtag that is a link's text, as in #<span>tag</span>.
    code = IN_ANY_TEXT.fullmatch(node.all_text().strip()) if node.name == "a" else None
    return node.name in html_elements.VERBATIM or bool(code and code["address"])


def _is_wanted(node: Node, inherited: bool) -> bool:
    if any(map(_NOT_PROSE.fullmatch, node.get("class").split())):
        return False
    if "translate" not in node.attributes:
        return inherited
    return {"yes": True, "": True, "no": False}.get(node.get("translate").lower(), inherited)
