"""Web pages, and fragments of them."""

import functools
import html
import itertools
import re
from collections.abc import Iterator, Sequence

import regex

from nmt.documents import html_elements
from nmt.documents.edits import Edits, apply_together
from nmt.documents.inline import Code, Piece, Role, Unit, has_letters
from nmt.documents.job import Job
from nmt.documents.tree import OTHER, TEXT, Node, parse_html, with_attributes
from nmt.formats.markup import XML_ENCODING
from nmt.text.languages import are_distinct_languages, is_right_to_left, language_of, short_code
from nmt.text.placeholders import TEMPLATE

_CHARSET = r"""(?i)<meta\b[^>]*charset\s*=\s*["']?([\w-]+)"""
_WHITE_SPACE = re.compile(r"[ \t\n\r\f]+")
_FRONT_MATTER = re.compile(r"(?s)---[ \t]*\n.*?\n---[ \t]*\n")
_NOT_PROSE = re.compile(r"notranslate|material-(icons|symbols).*")  # Classes. An icon has a name.
_WITH_PROSE = ("alt", "title", "placeholder", "aria-label", "aria-description", "aria-placeholder")
_ALSO_WITH_PROSE = {
    "table": "summary",
    "th": "abbr",
    **dict.fromkeys(["option", "optgroup", "track"], "label"),
}
_META_WITH_PROSE = re.compile(
    r"(?i)description|keywords|(og|twitter):(title|description|image:alt)"
)


def translate_html(job: Job) -> bytes:
    is_xhtml = job.data.lstrip().startswith(b"<?xml")
    text = job.text(XML_ENCODING if is_xhtml else _CHARSET)
    edits = Edits(re.sub(_CHARSET, _as_utf8, text))
    front_matter = _FRONT_MATTER.match(edits.text)
    root = parse_html(edits.text, job.name, front_matter.end() if front_matter else 0)
    page = root.child("html")
    # A browser would not take a page for UTF-8 unless it says so.
    is_ascii = bool(page) and edits.text.isascii() and not is_xhtml
    Page(edits, only_ascii=is_ascii and not re.search(_CHARSET, edits.text)).add(root)
    if page:
        _set_language(page, edits, job)
    return job.encoded(edits.applied(job))


def translate_fragments(texts: Sequence[str], job: Job) -> list[str]:
    fragments = list(map(Edits, texts))
    for edits in fragments:
        Page(edits).add(parse_html(edits.text, job.name))
    return apply_together(fragments, job)


def _as_utf8(meta: re.Match[str]) -> str:
    return meta[0] if meta[1].lower() == "utf-8" else meta[0].removesuffix(meta[1]) + "UTF-8"


def _set_language(page: Node, edits: Edits, job: Job) -> None:
    source, target = job.languages()
    stated = page.get("lang")
    if source and stated and are_distinct_languages(language_of(stated), language_of(source)):
        job.reporter.warn(
            f"{job.name} says that it is in {stated}, but is translated from {source}."
        )
    if not target:
        return
    for node in filter(None, [page, page.child("body")]):
        values: dict[str, str] = {
            key: short_code(target) for key in ("lang", "xml:lang") if node.get(key)
        }
        if (node is page and is_right_to_left(target)) or node.get("dir"):
            values["dir"] = "rtl" if is_right_to_left(target) else "ltr"
        if values:
            tag = edits.text[node.start : node.inner_start]
            edits.replace(node.start, node.inner_start, with_attributes(tag, values))


class Page:
    """Finds the units in a tree of HTML. The `native` of its codes is a stretch of the text."""

    def __init__(self, edits: Edits, only_ascii: bool = False) -> None:
        self.edits, self.only_ascii = edits, only_ascii
        self._is_inline: dict[Node, bool] = {}

    def add(self, parent: Node, is_wanted: bool = True) -> None:
        for is_inline, run in itertools.groupby(parent.children, self._flows):
            nodes = list(run)
            if is_inline and is_wanted:
                self._add_run(nodes)
                continue
            for node in nodes:
                wanted = _is_wanted(node, is_wanted)
                if wanted:
                    self._add_attributes(node)
                self.add(node, wanted and node.name not in html_elements.VERBATIM)

    def _flows(self, node: Node) -> bool:
        """Whether it can be part of a sentence."""
        if node not in self._is_inline:
            name = node.name
            is_phrasing = name in (TEXT, OTHER) or name in html_elements.PHRASING or "-" in name
            if name in html_elements.VERBATIM or not _is_wanted(node, True):
                is_whole = not any(each.get("translate") == "yes" for each in node.descendants())
            else:
                is_whole = name == "picture" or all(map(self._flows, node.children))
            self._is_inline[node] = is_phrasing and is_whole
        return self._is_inline[node]

    def _add_run(self, nodes: list[Node]) -> None:
        pieces = list(self._pieces(nodes))
        if any(isinstance(each, str) and has_letters(each) for each in pieces):
            first = next(each for each in nodes if each.name != TEXT or each.text.strip())
            unit = Unit(pieces, self.edits.place(first.start))
            self.edits.translate(nodes[0].start, nodes[-1].end, unit, self._written)

    def _pieces(self, nodes: Sequence[Node]) -> Iterator[Piece]:
        # In a menu, links stand side by side with no words between them.
        is_list = not any(has_letters(each.text) for each in nodes)
        for node in nodes:
            if node.name == TEXT:
                yield from self._text(node, node is nodes[0], node is nodes[-1], is_list)
                continue
            if is_wanted := _is_wanted(node, True):
                self._add_attributes(node)
            if (
                is_list
                and node.name in ("a", "span")
                and regex.match(r"\s*\p{Lu}", node.all_text())
            ):
                yield Code(Role.BREAK, (node.start, node.start))
            if not is_wanted or node.name in html_elements.VERBATIM:
                is_word = node.all_text().strip() and node.name != "svg"
                yield Code(Role.WORD if is_word else Role.MARK, (node.start, node.end))
            elif node.name == "sup" and node.child("a"):  # A footnote's mark.
                yield Code(Role.MARK, (node.start, node.end))
            elif node.name in ("br", "input"):
                yield Code(Role.LINE if node.name == "br" else Role.BREAK, (node.start, node.end))
            elif node.inner_end < node.end:
                yield Code(Role.OPEN, (node.start, node.inner_start))
                yield from self._pieces(node.children)
                yield Code(Role.CLOSE, (node.inner_end, node.end))
            else:  # It has no end tag.
                yield Code(Role.MARK, (node.start, node.inner_start))
                yield from self._pieces(node.children)

    def _text(self, node: Node, is_first: bool, is_last: bool, is_list: bool) -> Iterator[Piece]:
        """Line ends are kept around the text. Within it they are mere spaces."""
        source = self.edits.text[node.start : node.end]
        start = node.start + (len(source) - len(source.lstrip(" \t\n")) if is_first else 0)
        end = max(start, node.start + len(source.rstrip(" \t\n")) if is_last else node.end)
        if is_list and source.isspace():
            start = end = node.end
        if start > node.start:
            yield _white(self.edits.text, node.start, start)
        for code in TEMPLATE.finditer(self.edits.text, start, end):
            yield self._prose(start, code.start())
            yield Code(Role.WORD if code["prints"] else Role.BREAK, code.span())
            start = code.end()
        yield self._prose(start, end)
        if end < node.end:
            yield _white(self.edits.text, end, node.end)

    def _prose(self, start: int, end: int) -> str:
        return _WHITE_SPACE.sub(" ", html.unescape(self.edits.text[start:end]))

    def _add_attributes(self, node: Node) -> None:
        label = " ".join(node.all_text().split()) if node.name == "option" else ""
        if has_letters(label) and "value" not in node.attributes and not TEMPLATE.search(label):
            # Without a value, a form sends the option's text, which is about to change.
            end = node.inner_start - 1
            self.edits.replace(end, end, f' value="{html.escape(label)}"')
        names = [*_WITH_PROSE, _ALSO_WITH_PROSE.get(node.name, "")]
        kind = node.get("type").lower()
        # The value of a button with a name is sent to the server, which expects the old one.
        if node.name == "input" and kind in ("submit", "reset", "button") and not node.get("name"):
            names.append("value")
        if node.name == "meta" and _META_WITH_PROSE.fullmatch(
            node.get("name") or node.get("property")
        ):
            names.append("content")
        for name in names:
            value, start, end = node.attributes.get(name, ("", 0, 0))
            if has_letters(value) and not TEMPLATE.search(self.edits.text, start, end):
                unit = Unit([_WHITE_SPACE.sub(" ", value)], self.edits.place(start))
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


def _is_wanted(node: Node, inherited: bool) -> bool:
    if any(map(_NOT_PROSE.fullmatch, node.get("class").split())):
        return False
    stated = node.get("translate").lower() if "translate" in node.attributes else None
    return (
        {"yes": True, "": True, "no": False}.get(stated, inherited)
        if stated is not None
        else inherited
    )
