"""Translate Word's body, tables, text boxes, headers, footers, notes, comments and drawings."""

import functools
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nmt.documents.document import Document
from nmt.documents.formats.docx_drawings import add_drawing
from nmt.documents.formats.docx_styles import Styles
from nmt.documents.hidden_text import Aside
from nmt.documents.inline_codes import Code, Piece, Role, Unit, has_letters, text_of, written
from nmt.documents.markup_tree import OTHER, TEXT, Node, parse_xml, structure_of_xml, xml_text
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job
from nmt.errors import NmtError
from nmt.formats.markup import XML_ENCODING
from nmt.text.lines import decode_blocks

_TYPES = "[Content_Types].xml"
_WITH_PROSE = re.compile(
    r".*(wordprocessingml|ms-word)\.(\S*\.main|header|footer|footnotes|endnotes|comments)\+xml"
)
_DRAWING = re.compile(r".*\.(diagramData|diagramDrawing|chart|chartex|chartshapes)\+xml")
# People read these attributes: a picture's description, a link's tip and a watermark.
_ATTRIBUTES = {"docPr": ("descr", "title"), "hyperlink": ("tooltip",), "textpath": ("string",)}
_WHY_LEFT = dict.fromkeys(["del", "moveFrom"], "a tracked change has deleted this text")
_ASIDES: list[Aside] = ["", "struck", "hidden"]  # They go from most to least visible.
_WRAPPING = ("hyperlink", "ins", "moveTo", "smartTag", "customXml", "bdo", "dir")
_PROPERTIES = ("pPr", "smartTagPr", "customXmlPr")
_WORDS = ("fldSimple", "oMath", "sdt")
_RANGE = re.compile(r"(bookmark|commentRange)(Start|End)")
_ROLE_IN_A_RUN = {"tab": Role.BREAK, "ptab": Role.BREAK, "br": Role.LINE, "cr": Role.LINE}
_ROLE_IN_A_RUN["ruby"] = Role.WORD
# These properties make Word start a new run, though the text looks the same.
_UNSEEN = re.compile(r"<\w+:(lang|noProof)\b[^>]*/>|<\w+:rFonts \w+:hint=\S+/>|\s+(?=<)")
_CODE_STYLE = re.compile(
    r"""[rp]Style \w+:val=["'](Verbatim|SourceCode|Code|HTMLCode|HTMLPreformatted)"""
)


class _Xml(NamedTuple):
    """A code stands for this range of a part's XML. The range is empty for mere formatting."""

    start: int = 0
    end: int = 0
    own_properties: str | None = None  # XML from within a run gets a run with these properties.
    inner_properties: str = ""  # The text within an OPEN has these run properties.


class _Text(NamedTuple):
    text: str
    run_properties: str
    aside: Aside


def read_docx(job: Job) -> Document:
    if job.encoding:
        job.reporter.warn("`encoding` has no effect, since a Word document states its own.")
    members = _unpacked(job)
    by_name = {info.filename: data for info, data in members}
    parts: dict[str, Edits] = {}

    def root_of(name: str) -> Node:
        return parse_xml(_decoded(by_name, name, job), f"{job.name}/{name}")

    overrides = root_of(_TYPES).children
    kinds = {each.get("PartName").lstrip("/"): each.get("ContentType") for each in overrides}
    with_styles = (name for name, kind in kinds.items() if kind.endswith("ml.styles+xml"))
    # The shortest name is that of the document's own styles, and not of a glossary's.
    name = min(filter(by_name.__contains__, with_styles), key=len, default="")
    styles = Styles(root_of(name) if name else None)
    for name, kind in kinds.items():
        if _WITH_PROSE.fullmatch(kind):
            parts[name] = Edits(_decoded(by_name, name, job))
            _Part(parts[name], root_of(name), name, styles, job).add()
        elif _DRAWING.fullmatch(kind) and name in by_name:
            parts[name] = Edits(_decoded(by_name, name, job))
            add_drawing(parts[name], root_of(name), name.rpartition("/")[2][:-4], job)
    if not any(map(_WITH_PROSE.fullmatch, kinds.values())):
        raise NmtError(f"{job.name} holds no Word document. Save it from Word as .docx.")

    def zipped(texts: list[str]) -> bytes:
        new = dict(zip(parts, map(str.encode, texts), strict=True))
        with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
            for info, data in members:
                archive.writestr(info, new.get(info.filename, data))
        return output.getvalue()

    return Document(job, list(parts.values()), _count_blocks, zipped)


def _count_blocks(text: str) -> int:
    return structure_of_xml(text, "p", "tbl", "tr", "tc", "hyperlink", "drawing", "fldChar", "pt")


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
    def __init__(self, edits: Edits, root: Node, name: str, styles: Styles, job: Job) -> None:
        self.edits, self.root, self.styles, self.job = edits, root, styles, job
        self.place = ""  # `place` and `asides` describe the paragraph that is being read.
        self.asides: dict[Node, Aside] = {}
        self.label = "" if root.local_name == "document" else f" of {name.rpartition('/')[2][:-4]}"
        self.w = root.prefix  # Word's own elements have this prefix.

    def add(self) -> None:
        number = 0
        for node in self.root.descendants():
            number += node.name == f"{self.w}p"
            self.place = f"paragraph {max(1, number)}{self.label}"
            if node.name == f"{self.w}p":
                self._add_paragraph(node)
            elif node.local_name == "altChunk":
                self.job.leave(self.place, "an embedded file is not translated")
            for name, (value, start, end) in node.attributes.items():
                is_read = name.rpartition(":")[2] in _ATTRIBUTES.get(node.local_name, ())
                if is_read and has_letters(value):
                    unit = Unit([value], self.place, is_literal=True, context=self.place)
                    self.edits.translate(start, end, unit, _as_attribute)

    def _add_paragraph(self, paragraph: Node) -> None:
        if not (nodes := self._content(paragraph)) or self._is_code(paragraph.child("pPr")):
            return
        runs = [each for each in self._within(paragraph) if each.name == f"{self.w}r"]
        self.asides = {run: self.styles.aside_of(run, paragraph) for run in runs}
        # A paragraph that is hidden or struck out as a whole is still one text.
        with_text = (self.asides[run] for run in runs if run.child("t"))
        usual = min(with_text, key=_ASIDES.index, default="")
        self.asides = {run: aside for run, aside in self.asides.items() if aside != usual}
        properties, pieces = self._formatted(nodes)
        if has_letters(text_of(pieces)):
            unit = Unit(pieces, self.place, is_literal=True, context=self.place)
            write = functools.partial(self._written, properties)
            self.edits.translate(nodes[0].start, nodes[-1].end, unit, write)

    def _within(self, node: Node) -> Iterator[Node]:
        """Yield a node's descendants, except a text box's paragraphs, which are read separately."""
        for child in node.children:
            if child.name != f"{self.w}p":
                yield child
                yield from self._within(child)

    def _name_text_in(self, node: Node) -> None:
        """Tell the user of any prose in an element that is kept whole, and so not translated."""
        texts = (n for n in self._within(node) if n.name in (f"{self.w}t", f"{self.w}delText"))
        if node.local_name != "fldSimple" and any(has_letters(each.all_text()) for each in texts):
            reason = _WHY_LEFT.get(node.local_name, f"the text in <{node.name}> is not read")
            self.job.leave(self.place, reason)

    def _word(self, nodes: Sequence[Node]) -> Code:
        """Return one placeholder for the nodes, or only a mark if they are hidden or struck out."""
        inner = (each for node in nodes for each in (node, *self._within(node)))
        runs = [each for each in inner if each.name == f"{self.w}r" and each.child("t")]
        is_aside = runs and all(map(self.asides.get, runs))
        return Code(Role.MARK if is_aside else Role.WORD, _Xml(nodes[0].start, nodes[-1].end))

    def _is_code(self, properties: Node | None) -> bool:
        return bool(
            properties and _CODE_STYLE.search(self.edits.text, properties.start, properties.end)
        )

    def _content(self, parent: Node) -> list[Node]:
        return [n for n in parent.children if n.local_name not in (TEXT, OTHER, *_PROPERTIES)]

    def _formatted(self, nodes: Sequence[Node]) -> tuple[str, list[Piece]]:
        """Return the usual formatting of a text, and its pieces, in which any other is a tag."""
        items = list(self._items(nodes))
        amounts, spelling = Counter[str](), dict[str, str]()
        for text, properties, aside in (each for each in items if isinstance(each, _Text)):
            spelling.setdefault(look := _look(properties), properties)
            if not aside:
                amounts[look] += len(text.strip())
        # A sentence with many bold words is still a plain one, with tags.
        usual = "" if "" in amounts else max(amounts, key=amounts.__getitem__, default="none")

        pieces: list[Piece] = []
        look, marks = usual, list[Piece]()
        for item in [*items, Code(Role.BREAK, _Xml())]:
            if isinstance(item, Code) and (item.role is Role.MARK or item.name):
                marks.append(item)  # A bookmark within a bold word does not make two tags of it.
                continue
            new = _look(item.run_properties) if isinstance(item, _Text) else usual
            pieces += [Code(Role.CLOSE, _Xml())] if usual != look != new else []
            pieces += marks
            if isinstance(item, _Text) and usual != new != look:
                pieces.append(
                    Code(Role.OPEN, _Xml(inner_properties=spelling[new]), aside=item.aside)
                )
            if isinstance(item, list):
                pieces += item
            else:
                pieces.append(item.text if isinstance(item, _Text) else item)
            look, marks = new, []
        return spelling.get(usual, ""), pieces[:-1]

    def _items(self, nodes: Sequence[Node]) -> Iterator[_Text | Code | list[Piece]]:
        """Yield the nodes as texts and codes. An element with prose, such as a link, is a list."""
        position = 0
        while position < len(nodes):
            node, field = nodes[position], self._field(nodes, position)
            position += len(field) or 1
            kind, holder = node.local_name, node.child("sdtContent") or node
            has_prose = kind in _WRAPPING or (kind == "sdt" and has_letters(node.all_text()))
            if field:
                yield self._field_as_item(field)
            elif node.name == f"{self.w}r" and self._is_code(node.child("rPr")):
                yield self._word([node])
            elif node.name == f"{self.w}r":
                yield from self._run(node)
            elif has_prose and (inner := self._content(holder)):
                yield self._enclosing(node.start, inner, node.end)
            elif edge := _RANGE.fullmatch(kind):
                role = Role.OPEN if edge[2] == "Start" else Role.CLOSE
                name = f"{edge[1]} {node.get(f'{self.w}id')}"
                yield Code(role, _Xml(node.start, node.end), name)
            elif kind != "proofErr":  # Spell-check marks are dropped with the old words.
                self._name_text_in(node)
                mark = Code(Role.MARK, _Xml(node.start, node.end))
                yield self._word([node]) if kind in _WORDS else mark

    def _enclosing(self, start: int, inner: Sequence[Node], end: int) -> list[Piece]:
        properties, pieces = self._formatted(inner)
        opening = Code(Role.OPEN, _Xml(start, inner[0].start, inner_properties=properties))
        return [opening, *pieces, Code(Role.CLOSE, _Xml(inner[-1].end, end))]

    def _field(self, nodes: Sequence[Node], first: int) -> Sequence[Node]:
        """Return the runs of the field that begins at `first`, if it also ends among `nodes`."""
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
        """Keep a field whole, since Word computes its text. Only a link's text is translated."""
        shown = next(
            (n for n, run in enumerate(runs, 1) if "separate" in self._field_signs(run)), 0
        )
        instruction = "".join(run.all_text() for run in runs[:shown])
        if instruction.split()[:1] == ["HYPERLINK"] and runs[shown:-1]:
            return self._enclosing(runs[0].start, runs[shown:-1], runs[-1].end)
        is_seen = shown or any("PAGE" in run.all_text() for run in runs)
        return self._word(runs) if is_seen else Code(Role.MARK, _Xml(runs[0].start, runs[-1].end))

    def _run(self, run: Node) -> Iterator[_Text | Code]:
        own = run.child("rPr")
        properties = self.edits.text[own.start : own.end] if own else ""
        aside = self.asides.get(run, "")
        for node in self._content(run):
            if node.local_name == "t":
                yield _Text(node.all_text(), properties, aside)
            elif node.local_name == "noBreakHyphen":
                yield _Text("\N{NON-BREAKING HYPHEN}", properties, aside)
            elif node.local_name not in ("rPr", "lastRenderedPageBreak", "softHyphen"):
                self._name_text_in(node)
                role = _ROLE_IN_A_RUN.get(node.local_name, Role.MARK)
                native = _Xml(node.start, node.end, properties)
                yield Code(Role.MARK if aside == "hidden" else role, native)

    def _written(self, properties: str, pieces: list[Piece]) -> str:
        stack, parts, w = [properties], [], self.w
        for piece in pieces:
            if isinstance(piece, str):
                text = f'<{w}t xml:space="preserve">{xml_text(piece)}</{w}t>'
                parts.append(f"<{w}r>{stack[-1]}{text}</{w}r>")
                continue
            start, end, own, inner = piece.native
            source = self.edits.between(start, end)  # A text box has paragraphs of its own.
            parts.append(source if own is None else f"<{w}r>{own}{source}</{w}r>")
            if piece.role is Role.OPEN and not piece.name:
                stack.append(inner)
            elif piece.role is Role.CLOSE and not piece.name:
                stack.pop()
        return "".join(parts)


def _as_attribute(pieces: list[Piece]) -> str:
    return '"' + xml_text(written(pieces)).replace('"', "&quot;").replace("\n", "&#10;") + '"'


def _look(run_properties: str) -> str:
    """Return the run properties without those that make no visible difference."""
    return re.sub(r"^<[\w:]*rPr(/>|></[\w:]*rPr>)$", "", _UNSEEN.sub("", run_properties))
