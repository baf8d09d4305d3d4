"""This module lists the formats that `translate` takes, and tells which one a file is in."""

import io
from collections.abc import Callable
from pathlib import PurePath
from typing import Literal, NamedTuple

from nmt.documents.formats.docx import translate_docx
from nmt.documents.formats.html import translate_html
from nmt.documents.formats.markdown import translate_markdown
from nmt.documents.formats.plain_text import translate_plain
from nmt.documents.formats.po import translate_po
from nmt.documents.formats.subtitles import translate_subtitles
from nmt.documents.formats.xliff import translate_xliff
from nmt.documents.translation_job import Job
from nmt.errors import NmtError
from nmt.formats.segments import kind_of_document
from nmt.text.lines import beginning_of

DocumentFormat = Literal["po", "xliff", "subtitles", "html", "markdown", "docx", "text"]


class Kind(NamedTuple):
    description: str  # This matches what `kind_of_document` returns for the format.
    suffixes: list[str]
    translate: Callable[[Job], bytes]
    is_catalogue: bool = False  # A catalogue is merged into the output, if that exists.


KINDS: dict[DocumentFormat, Kind] = {
    "po": Kind("a PO catalogue", [".po", ".pot"], translate_po, is_catalogue=True),
    "xliff": Kind("an XLIFF file", [".xlf", ".xliff"], translate_xliff, is_catalogue=True),
    "subtitles": Kind("a subtitle file", [".srt", ".vtt"], translate_subtitles),
    "html": Kind("a web page", [".html", ".htm", ".xhtml"], translate_html),
    "markdown": Kind("Markdown", [".md", ".markdown"], translate_markdown),
    "docx": Kind("a Word document", [".docx"], translate_docx),
    "text": Kind("plain text", [".txt"], translate_plain),
}
SUFFIXES = [suffix for kind in KINDS.values() for suffix in kind.suffixes]


def format_by_name(name: str) -> DocumentFormat | None:
    suffix = PurePath(name).suffix.lower()
    return next((format for format, kind in KINDS.items() if suffix in kind.suffixes), None)


def format_of(name: str, data: bytes) -> DocumentFormat:
    """Tell a file's format by its suffix or, if that is unknown or .txt, by how the file begins."""
    by_name = format_by_name(name)
    if by_name and by_name != "text":
        return by_name
    beginning = beginning_of(io.BytesIO(data), name).replace("\r", "")
    description = kind_of_document(beginning + "\n")
    for format, kind in KINDS.items():
        if kind.description == description and not beginning.startswith("[Script Info]"):
            return format
    if by_name and not description:
        return by_name
    what = (
        f"is {description}, which cannot be translated whole"
        if description
        else "has an unknown kind of name"
    )
    raise NmtError(
        f"{name} {what}. The formats are {', '.join(SUFFIXES)}. If it is one of them, say which "
        "with `format`."
    )
