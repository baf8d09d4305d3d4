"""This module lists the formats that `translate` takes, and tells which one a file is in."""

import functools
import io
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Literal, NamedTuple

from nmt.documents.document import Document
from nmt.documents.formats.android_strings import parse_android
from nmt.documents.formats.docx import read_docx
from nmt.documents.formats.html import read_html
from nmt.documents.formats.json_strings import parse_json
from nmt.documents.formats.keyed_members import Parser
from nmt.documents.formats.keyed_strings import read_keyed
from nmt.documents.formats.markdown import read_markdown
from nmt.documents.formats.plain_text import read_plain
from nmt.documents.formats.po import read_po
from nmt.documents.formats.subtitles import read_subtitles
from nmt.documents.formats.xliff import read_xliff
from nmt.documents.formats.yaml_strings import parse_yaml
from nmt.documents.translation_job import Job
from nmt.errors import NmtError
from nmt.formats.segments import kind_of_document
from nmt.text.lines import beginning_of

DocumentFormat = Literal[
    "po", "xliff", "json", "yaml", "android", "subtitles", "html", "markdown", "docx", "text"
]
KEYED: dict[str, Parser] = {"json": parse_json, "yaml": parse_yaml, "android": parse_android}


class Kind(NamedTuple):
    description: str  # This matches what `kind_of_document` returns for the format.
    suffixes: list[str]
    read: Callable[[Job], Document]
    # A catalogue is merged into the output, if that exists.
    merges: Literal["by source", "by key"] | None = None


def _keyed(format: str, description: str, *suffixes: str) -> Kind:
    read = functools.partial(read_keyed, parse=KEYED[format])
    return Kind(description, list(suffixes), read, "by key")


KINDS: dict[DocumentFormat, Kind] = {
    "po": Kind("a PO catalogue", [".po", ".pot"], read_po, "by source"),
    "xliff": Kind("an XLIFF file", [".xlf", ".xliff"], read_xliff, "by source"),
    "json": _keyed("json", "JSON", ".json", ".arb"),
    "yaml": _keyed("yaml", "YAML", ".yaml", ".yml"),
    "android": _keyed("android", "a file of Android's strings", ".xml"),
    "subtitles": Kind("a subtitle file", [".srt", ".vtt"], read_subtitles),
    "html": Kind("a web page", [".html", ".htm", ".xhtml"], read_html),
    "markdown": Kind("Markdown", [".md", ".markdown", ".mdx"], read_markdown),
    "docx": Kind("a Word document", [".docx"], read_docx),
    "text": Kind("plain text", [".txt"], read_plain),
}
SUFFIXES = [suffix for kind in KINDS.values() for suffix in kind.suffixes]


def format_by_name(name: str) -> DocumentFormat | None:
    suffix = PurePath(name).suffix.lower()
    return next((format for format, kind in KINDS.items() if suffix in kind.suffixes), None)


def format_of(name: str, data: bytes) -> DocumentFormat:
    """Tell a file's format by its suffix or, if that says little, by how the file begins."""
    by_name = format_by_name(name)
    if by_name and by_name not in ("text", "android"):
        return by_name
    beginning = beginning_of(io.BytesIO(data), name).replace("\r", "")
    description = kind_of_document(beginning + "\n")
    for format, kind in KINDS.items():
        if kind.description == description and not beginning.startswith("[Script Info]"):
            return format
    if by_name == "android" and not (description or re.search(r"<resources\b", beginning)):
        description = "XML other than Android's strings"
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
