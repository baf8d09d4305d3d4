"""Word documents: the body, tables, text boxes, headers, footers, notes and comments."""

import functools
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nmt.documents.edits import Edits, apply_together
from nmt.documents.inline import Code, Piece, Role, Unit, has_letters, text_of
from nmt.documents.job import Job
from nmt.documents.tree import OTHER, TEXT, Node, parse_xml, xml_text
from nmt.errors import NmtError
from nmt.formats.markup import XML_ENCODING
from nmt.text.lines import decode_blocks

_TYPES = "[Content_Types].xml"
_WITH_PROSE = re.compile(
    r".*(wordprocessingml|ms-word)\.(\S*\.main|header|footer|footnotes|endnotes|comments)\+xml"
)
_WRAPPING = ("hyperlink", "ins", "moveTo", "smartTag", "customXml", "bdo", "dir")
_PROPERTIES = ("pPr", "smartTagPr", "customXmlPr")
_WORDS = ("fldSimple", "oMath", "sdt")
_RANGE = re.compile(r"(bookmark|commentRange)(Start|End)")
_ROLE_IN_A_RUN = {"tab": Role.BREAK, "ptab": Role.BREAK, "br": Role.LINE, "cr": Role.LINE}
# These make Word start a new run, though the text looks the same.
_UNSEEN = re.compile(r"<\w+:(lang|noProof)\b[^>]*/>|<\w+:rFonts \w+:hint=\S+/>|\s+(?=<)")
_CODE_STYLE = re.compile(
    r"""[rp]Style \w+:val=["'](Verbatim|SourceCode|Code|HTMLCode|HTMLPreformatted)"""
)


class _Stretch(NamedTuple):
    """Of the part's XML. One from within a run needs a run with these properties around it."""

    start: int
    end: int
    run_properties: str | None = None


class _Native(NamedTuple):
    stretches: Sequence[_Stretch] = ()
    run_properties: str | None = None  # Of the text within an OPEN.


class _Text(NamedTuple):
    text: str
    run_properties: str


def translate_docx(job: Job) -> bytes:
    if job.encoding:
        job.reporter.warn("`encoding` has no effect, since a Word document states its own.")
    members = _unpacked(job)
    by_name = {info.filename: data for info, data in members}
    parts: dict[str, Edits] = {}
    for override in parse_xml(_decoded(by_name, _TYPES, job), f"{job.name}/{_TYPES}").children:
        if _WITH_PROSE.fullmatch(override.get("ContentType")):
            name = override.get("PartName").lstrip("/")
            parts[name] = Edits(_decoded(by_name, name, job))
            _Part(parts[name], parse_xml(parts[name].text, f"{job.name}/{name}"), name).add()
    if not parts:
        raise NmtError(f"{job.name} holds no Word document. Save it from Word as .docx.")

    new = dict(zip(parts, apply_together(list(parts.values()), job), strict=True))
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for info, data in members:
            archive.writestr(info, new[info.filename].encode() if info.filename in new else data)
    return output.getvalue()


def _unpacked(job: Job) -> list[tuple[zipfile.ZipInfo, bytes]]:
    try:
        with zipfile.ZipFile(io.BytesIO(job.data)) as archive:
            if sum(info.file_size for info in archive.infolist()) > job.most_bytes:
                raise NmtError(
                    f"{job.name} unpacks to over {job.most_bytes / 1e6:,.0f} MB. Divide it, or "
                    "make its pictures smaller."
                )
            return [(info, archive.read(info)) for info in archive.infolist()]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise NmtError(
            f"{job.name} is damaged, has a password, or is an older .doc file ({error}). Save it "
            "from Word as .docx, without a password."
        ) from None


def _decoded(members: dict[str, bytes], name: str, job: Job) -> str:
    if name not in members:
        raise NmtError(f"{job.name} lacks its part {name}. Save it from Word as .docx.")
    text = "".join(decode_blocks(io.BytesIO(members[name]), f"{job.name}/{name}"))
    declared = re.match(XML_ENCODING, text := text.removeprefix("\ufeff"))
    return f"{text[: declared.start(1)]}UTF-8{text[declared.end(1) :]}" if declared else text


class _Part:
    def __init__(self, edits: Edits, root: Node, name: str) -> None:
        self.edits, self.root = edits, root
        self.label = "" if root.local_name == "document" else f" of {name.rpartition('/')[2][:-4]}"
        self.w = root.name.removesuffix(root.local_name)  # The prefix of Word's own elements.

    def add(self) -> None:
        paragraphs = (each for each in self.root.descendants() if each.name == f"{self.w}p")
        for number, paragraph in enumerate(paragraphs, 1):
            if not (nodes := self._content(paragraph)) or self._is_code(paragraph.child("pPr")):
                continue
            properties, pieces = self._formatted(nodes)
            if has_letters(text_of(pieces)):
                unit = Unit(pieces, f"paragraph {number}{self.label}")
                write = functools.partial(self._written, properties)
                self.edits.translate(nodes[0].start, nodes[-1].end, unit, write)

    def _is_code(self, properties: Node | None) -> bool:
        return bool(
            properties and _CODE_STYLE.search(self.edits.text, properties.start, properties.end)
        )

    def _content(self, parent: Node) -> list[Node]:
        return [n for n in parent.children if n.local_name not in (TEXT, OTHER, *_PROPERTIES)]

    def _formatted(self, nodes: Sequence[Node]) -> tuple[str, list[Piece]]:
        """The formatting that most of the text has, and pieces in which any other is a tag."""
        items = list(self._items(nodes))
        amounts, spelling = Counter[str](), dict[str, str]()
        for text, properties in (each for each in items if isinstance(each, _Text)):
            amounts[look := _look(properties)] += len(text.strip())
            spelling.setdefault(look, properties)
        # A sentence with many bold words is still a plain one, with tags.
        usual = "" if "" in amounts else max(amounts, key=amounts.__getitem__, default="")

        pieces: list[Piece] = []
        look, marks = usual, list[Piece]()
        for item in [*items, Code(Role.BREAK, _Native())]:
            if isinstance(item, Code) and (item.role is Role.MARK or item.name):
                marks.append(item)  # A bookmark within a bold word does not make two tags of it.
                continue
            new = _look(item.run_properties) if isinstance(item, _Text) else usual
            pieces += [Code(Role.CLOSE, _Native())] if usual != look != new else []
            pieces += marks
            pieces += [Code(Role.OPEN, _Native((), spelling[new]))] if usual != new != look else []
            pieces += (
                item if isinstance(item, list) else [item.text if isinstance(item, _Text) else item]
            )
            look, marks = new, []
        return spelling.get(usual, ""), pieces[:-1]

    def _items(self, nodes: Sequence[Node]) -> Iterator[_Text | Code | list[Piece]]:
        """A list is an element with text of its own, such as a link."""
        position = 0
        while position < len(nodes):
            node, field = nodes[position], self._field(nodes, position)
            position += len(field) or 1
            kind, holder = node.local_name, node.child("sdtContent") or node
            has_prose = kind in _WRAPPING or (kind == "sdt" and has_letters(node.all_text()))
            if field:
                yield self._field_as_item(field)
            elif node.name == f"{self.w}r" and self._is_code(node.child("rPr")):
                yield Code(Role.WORD, _Native([_Stretch(node.start, node.end)]))
            elif node.name == f"{self.w}r":
                yield from self._run(node)
            elif has_prose and (inner := self._content(holder)):
                yield self._enclosing(node.start, inner, node.end)
            elif edge := _RANGE.fullmatch(kind):
                role = Role.OPEN if edge[2] == "Start" else Role.CLOSE
                name = f"{edge[1]} {node.get(f'{self.w}id')}"
                yield Code(role, _Native([_Stretch(node.start, node.end)]), name)
            elif kind != "proofErr":  # The spelling checker's marks were for the old words.
                native = _Native([_Stretch(node.start, node.end)])
                yield Code(Role.WORD if kind in _WORDS else Role.MARK, native)

    def _enclosing(self, start: int, inner: Sequence[Node], end: int) -> list[Piece]:
        properties, pieces = self._formatted(inner)
        opening = _Native([_Stretch(start, inner[0].start)], properties)
        closing = _Native([_Stretch(inner[-1].end, end)])
        return [Code(Role.OPEN, opening), *pieces, Code(Role.CLOSE, closing)]

    def _field(self, nodes: Sequence[Node], first: int) -> Sequence[Node]:
        """The runs of a field that begins here, if it also ends among them."""
        depth = 0
        for last in range(first, len(nodes)):
            signs = self._field_signs(nodes[last])
            depth += signs.count("begin") - signs.count("end")
            if depth <= 0:
                is_field = self._field_signs(nodes[first])[:1] == ["begin"] and not depth
                return nodes[first : last + 1] if is_field else []
        return []

    def _field_signs(self, run: Node) -> list[str]:
        signs = (each for each in run.children if each.local_name == "fldChar")
        return [each.get(f"{self.w}fldCharType") for each in signs]

    def _field_as_item(self, runs: Sequence[Node]) -> Code | list[Piece]:
        """Word works out a field's text, such as a page number. Only a link's text is prose."""
        shown = next(
            (n for n, run in enumerate(runs, 1) if "separate" in self._field_signs(run)), 0
        )
        instruction = "".join(run.all_text() for run in runs[:shown])
        if instruction.split()[:1] == ["HYPERLINK"] and runs[shown:-1]:
            return self._enclosing(runs[0].start, runs[shown:-1], runs[-1].end)
        is_seen = shown or any("PAGE" in run.all_text() for run in runs)
        return Code(
            Role.WORD if is_seen else Role.MARK, _Native([_Stretch(runs[0].start, runs[-1].end)])
        )

    def _run(self, run: Node) -> Iterator[_Text | Code]:
        own = run.child("rPr")
        properties = self.edits.text[own.start : own.end] if own else ""
        for node in self._content(run):
            if node.local_name == "t":
                yield _Text(node.all_text(), properties)
            elif node.local_name == "noBreakHyphen":
                yield _Text("\N{NON-BREAKING HYPHEN}", properties)
            elif node.local_name not in ("rPr", "lastRenderedPageBreak", "softHyphen"):
                native = _Native([_Stretch(node.start, node.end, properties)])
                yield Code(_ROLE_IN_A_RUN.get(node.local_name, Role.MARK), native)

    def _written(self, properties: str, pieces: list[Piece]) -> str:
        stack, parts, w = [properties], [], self.w
        for piece in pieces:
            if isinstance(piece, str):
                text = f'<{w}t xml:space="preserve">{xml_text(piece)}</{w}t>'
                parts.append(f"<{w}r>{stack[-1]}{text}</{w}r>")
                continue
            for start, end, own in piece.native.stretches:
                source = self.edits.between(start, end)  # A text box has paragraphs of its own.
                parts.append(source if own is None else f"<{w}r>{own}{source}</{w}r>")
            if piece.role is Role.OPEN and not piece.name:
                stack.append(piece.native.run_properties)
            elif piece.role is Role.CLOSE and not piece.name:
                stack.pop()
        return "".join(parts)


def _look(run_properties: str) -> str:
    """What a reader sees of them."""
    return re.sub(r"^<[\w:]*rPr(/>|></[\w:]*rPr>)$", "", _UNSEEN.sub("", run_properties))
