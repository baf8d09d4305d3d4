"""List the members of Android's strings.xml, whose texts have escapes of their own within XML's."""

import functools
import re
from collections.abc import Iterator

from nmt.documents.formats.keyed_members import Key, KeyedFile, Member, line_before
from nmt.documents.inline_codes import Code, Piece, Role, joined
from nmt.documents.markup_tree import OTHER, TEXT, Node, parse_xml, xml_text
from nmt.documents.translation_job import Job

_GROUPS = ("string-array", "plurals")
_SYNTAX = re.compile(r'\\u[0-9A-Fa-f]{4}|\\.|"|[ \t\n]+', re.DOTALL)
_ESCAPED = {"\\n": "\n", "\\t": "\t"}
# Android would take these for syntax, or would collapse them.
_TO_ESCAPE = re.compile(r"""['"\\\n\t]|(?<= ) """)
_CDATA = re.compile(r"\s*<!\[CDATA\[(?s:(?!\]\]>).)*+\]\]>\s*")


def parse_android(text: str, job: Job) -> KeyedFile:
    root = parse_xml(text, job.name)
    if root.name != "resources":
        raise job.damaged(text, root.start, f"<{root.name}> is not Android's <resources>")
    members, is_wanted = [], root.get("translatable") != "false"
    for node in _elements(root):
        name = "/".join(filter(None, [node.name, node.get("name"), node.get("product")]))
        key, has_prose = (name.removeprefix("string/"),), node.get("translatable") != "false"
        members.append(_member(node, key, text, is_wanted and has_prose and node.name == "string"))
        if node.name in _GROUPS:
            members[-1].is_group = True
            for index, item in enumerate(_elements(node)):
                own = (*key, item.get("quantity") or str(index))
                members.append(_member(item, own, text, is_wanted and has_prose))
    language = None
    if stated := root.attributes.get("tools:locale"):
        span = stated.start + 1, stated.end - 1
        language = Member(
            (), *span, span, "", [stated.value], spelt=functools.partial(_spelt, False)
        )
    return KeyedFile(text, members, r"<!--(?s:.*?)-->", language, root)


def _elements(parent: Node) -> list[Node]:
    return [each for each in parent.children if each.name not in (TEXT, OTHER)]


def _member(node: Node, key: Key, text: str, is_prose: bool) -> Member:
    span, indent = (node.inner_start, node.inner_end), line_before(text, node.start)
    inner = text[slice(*span)]
    return Member(
        key,
        node.start,
        node.end,
        span,
        "" if indent.strip() else f"\n{indent}",
        _Unescaper(text).pieces_of(node),
        is_prose and not inner.lstrip().startswith(("@", "?")),  # Such a value is a reference.
        spelt=functools.partial(_spelt, bool(_CDATA.fullmatch(inner))),
    )


class _Unescaper:
    """This class reads one value. Spaces collapse in it, except between quotation marks."""

    def __init__(self, text: str) -> None:
        self.text, self.is_quoted = text, False

    def pieces_of(self, value: Node) -> list[Piece]:
        pieces = joined(self._pieces(value))
        for end, strip in ((0, str.lstrip), (-1, str.rstrip)):
            if pieces and isinstance(piece := pieces[end], str):
                pieces[end] = strip(piece, "\0")
        return joined(re.sub("\0+", " ", p) if isinstance(p, str) else p for p in pieces)

    def _pieces(self, parent: Node) -> Iterator[Piece]:
        for node in parent.children:
            xml = self.text[node.start : node.end]
            if node.name == TEXT:
                yield _SYNTAX.sub(self._meaning, node.text)
            elif node.local_name == "g":  # <xliff:g> holds what must not be translated.
                is_number = re.fullmatch(r"%.*d", node.all_text())
                keeps_order = bool(re.search(r"%(?!\d+\$)", node.all_text()))
                yield Code(
                    Role.WORD, xml, number="" if is_number else None, keeps_order=keeps_order
                )
            elif node.children:
                yield Code(Role.OPEN, self.text[node.start : node.inner_start])
                yield from self._pieces(node)
                yield Code(Role.CLOSE, self.text[node.inner_end : node.end])
            else:
                yield Code(Role.LINE if node.name == "br" else Role.MARK, xml)

    def _meaning(self, found: re.Match[str]) -> str:
        """Return what a piece of syntax stands for. NUL marks spaces that collapse."""
        if found[0] == '"':
            self.is_quoted = not self.is_quoted
            return ""
        if found[0].isspace():
            return found[0] if self.is_quoted else "\0"
        if len(found[0]) == 2:
            return _ESCAPED.get(found[0], found[0][1])
        return chr(int(found[0][2:], 16))


def _spelt(as_cdata: bool, pieces: list[Piece]) -> str:
    parts, pieces = [], joined(pieces)
    for index, piece in enumerate(pieces):
        if isinstance(piece, Code):
            parts.append(piece.native)
            continue
        # Two escapes may have stood for the halves of one character.
        text = piece.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        text = _TO_ESCAPE.sub(_escape, text)
        text = re.sub("^[ @?]", _escape, text) if index == 0 else text
        text = re.sub(" $", _escape, text) if index == len(pieces) - 1 else text
        parts.append(f"<![CDATA[{text}]]>" if as_cdata and "]]>" not in text else xml_text(text))
    return "".join(parts)


def _escape(found: re.Match[str]) -> str:
    return {" ": "\\u0020", "\n": "\\n", "\t": "\\t"}.get(found[0], f"\\{found[0]}")
