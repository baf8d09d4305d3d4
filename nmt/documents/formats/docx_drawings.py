"""Translate the SmartArt and the charts of a Word document, which are written in DrawingML."""

import functools
from collections import Counter

from nmt.documents.inline_codes import Code, Piece, Role, Unit, has_letters, text_of, written
from nmt.documents.markup_tree import OTHER, TEXT, Node, xml_text
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job

# A chart keeps the names of its series and categories in these. Its numbers are in others.
_WITH_LABELS = ("strCache", "strLit", "multiLvlStrCache", "strDim", "tx")
_NO_CONTENT = (TEXT, OTHER, "pPr", "endParaRPr")


def add_drawing(edits: Edits, root: Node, place: str, job: Job) -> None:
    labels: dict[Node, None] = {}  # The holders are nested, so a label may be found twice.
    for node in root.descendants():
        if node.local_name == "p":
            _add_paragraph(edits, node, place)
        elif node.local_name in _WITH_LABELS:
            labels |= dict.fromkeys(filter(_is_label, node.descendants()))
    for node in labels:
        unit = Unit([node.all_text()], place, is_literal=True)
        edits.translate(node.inner_start, node.inner_end, unit, lambda new: written(new, xml_text))
    if labels and any(each.local_name == "externalData" for each in root.descendants()):
        job.leave(place, "the workbook behind a chart stays, and Edit Data brings its labels back")


def _is_label(node: Node) -> bool:
    return node.local_name in ("v", "pt") and any(has_letters(each.text) for each in node.children)


def _add_paragraph(edits: Edits, paragraph: Node, place: str) -> None:
    """Add a paragraph. Runs with other properties than most of its text become tags."""
    nodes = [each for each in paragraph.children if each.local_name not in _NO_CONTENT]
    runs, amounts = dict[Node, tuple[str, str]](), Counter[str]()
    for node in nodes:
        if node.local_name == "r" and (text := node.child("t")):
            own = node.child("rPr")
            runs[node] = edits.text[own.start : own.end] if own else "", text.all_text()
            amounts[runs[node][0]] += len(text.all_text())
    usual = max(amounts, key=amounts.__getitem__, default="")
    pieces: list[Piece] = []
    for node in nodes:
        if node not in runs:
            role = Role.LINE if node.local_name == "br" else Role.WORD
            pieces.append(Code(role, edits.text[node.start : node.end]))
        elif runs[node][0] == usual:
            pieces.append(runs[node][1])
        else:
            pieces += [Code(Role.OPEN, runs[node][0]), runs[node][1], Code(Role.CLOSE, "")]
    if has_letters(text_of(pieces)):
        write = functools.partial(_written, paragraph.prefix, usual)
        edits.translate(nodes[0].start, nodes[-1].end, Unit(pieces, place, is_literal=True), write)


def _written(a: str, usual: str, pieces: list[Piece]) -> str:
    """Write runs. `a` is the prefix of DrawingML's elements."""
    parts, properties = [], usual
    for piece in pieces:
        if isinstance(piece, str):
            parts.append(f"<{a}r>{properties}<{a}t>{xml_text(piece)}</{a}t></{a}r>")
        elif piece.role in (Role.OPEN, Role.CLOSE):
            properties = piece.native if piece.role is Role.OPEN else usual
        else:
            parts.append(piece.native)
    return "".join(parts)
