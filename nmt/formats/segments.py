"""Read one language's sentences from a file: plain lines, WMT's SGML or XML, or IWSLT's XML.

`prepare`, `generate` and `score` all read them here, so that a file means the same to each.
"""

import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Literal

from nmt import limits
from nmt.errors import NmtError
from nmt.formats.reader import BLOCK_PAIRS, one_line, suffix_of
from nmt.formats.wmt_xml import is_wmt_xml, read_wmt_xml
from nmt.progress import Reporter
from nmt.text.languages import closeness
from nmt.text.lines import Text, name_of, read_file_blocks

Role = Literal["source", "reference", "translation"]
SAMPLE_LINES = 200  # A file's kind shows within this many lines.
AS_DOCUMENTS = (
    "To train on it, give it as `corpus.train_source` and its translation as "
    "`corpus.train_target`. For a validation or test set, make a table with `nmt align`."
)

_SEGMENT_TAG = re.compile(r"<(/?)seg\b([^<>]*)>", re.IGNORECASE)
_XML_MARKUP = re.compile(r"<!\[CDATA\[(.{0,10000}?)\]\]>|(&#?\w{1,10};)|</?[A-Za-z][^<>]*>")
_TALK_METADATA = re.compile(r"\s*</?(doc|url|keywords|speaker|talkid|reviewer|translator)\b")
_TALK_HEADING = re.compile(r"</?(title|description)>")
_SGML = re.compile(r"(?i)<(srcset|refset|tstset|doc)\s[^<>]*>\s*(\n|<)|<seg id=")
_XML = re.compile(r"<\?xml\b|<mteval\b")
_DOCUMENT_SUFFIXES = {
    **dict.fromkeys([".srt", ".vtt", ".ass", ".ssa"], "a subtitle file"),
    **dict.fromkeys([".po", ".pot"], "a PO catalogue"),
    **dict.fromkeys([".xlf", ".xliff", ".sdlxliff"], "an XLIFF file"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "a web page"),
    **dict.fromkeys([".md", ".markdown"], "Markdown"),
    ".tmx": "a TMX file",
}
# Some of these are also codes of languages, so they count only where the languages are known.
_MORE_SUFFIXES = {
    **dict.fromkeys([".sbv", ".sub", ".ttml"], "a subtitle file"),
    **dict.fromkeys([".mdx", ".rmd", ".qmd"], "Markdown"),
    **dict.fromkeys([".rst", ".adoc", ".asciidoc", ".tex", ".dita"], "a document with markup"),
    **dict.fromkeys([".yaml", ".yml", ".properties", ".strings", ".resx"], "a resource file"),
}
_DOCUMENT_BEGINNINGS = {
    r"\A(WEBVTT\b|\[Script Info\]|\d+\s*\n[\d:,.]+ --> )": "a subtitle file",
    r'\A(#.*\n|\n)*+(msgctxt ".*\n)?msgid "': "a PO catalogue",
    r"\A(<[?!][^>]*>\s*)*+<(\w+:)?xliff\b": "an XLIFF file",
    r"\A(<[?!][^>]*>\s*)*+<tmx\b": "a TMX file",
    r"(?is)\A(<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(!doctype html\b|html\b[^>]*>\s*<)": "a web page",
    r'\A(\[\s*)?\{\s*"[^"\n]*"\s*:(.*[\]}{\[,"]|\s*\d+)\s*\n': "JSON",
    r"\A\{\\rtf": "an RTF document",
    r"\A(%.*\n|\n)*+\\documentclass\b": "a LaTeX document",
}
_TRANSLATED_WHOLE = ("a subtitle file", "a PO catalogue", "an XLIFF file", "a web page", "Markdown")
_HOLDING_PAIRS = ("a PO catalogue", "an XLIFF file", "a TMX file", "JSON")
_BLOCK_TAG = (
    r"</?(html|head|body|meta|title|script|style|div|p|h[1-6]|[uod]l|li|d[dt]|table|t[rdh]|"
    r"tbody|section|article|main|nav|header|footer|blockquote)(\s[^<>]*)?/?>"
)
_HTML_LINE = re.compile(rf"(?im)^[ \t]*{_BLOCK_TAG}.*|{_BLOCK_TAG}[ \t]*$")
# These are a heading before a blank line, the fence of a code block, and the rule of a table.
_MARKDOWN_SIGN = re.compile(r"(?m)^(#{1,6} \S.*\n(?=\n)|```\w*$|\|? ?:?-{3,}:? ?\|[-:| ]+$)")


class Segments(list[str]):
    """This list holds lines of a test set, whose authors chose them as the units to translate."""


def kind_of_document(beginning: str) -> str | None:
    found = (kind for pattern, kind in _DOCUMENT_BEGINNINGS.items() if re.match(pattern, beginning))
    return next(found, None)


def document_by_name(name: str, languages: Sequence[str]) -> str | None:
    """Return the kind of document that the suffix shows, unless it is a code of `languages`.

    For example, pot is both a gettext template's suffix and the code of Potawatomi.
    """
    suffix = suffix_of(name)
    if any(closeness(language, suffix[1:]) for language in languages):
        return None
    return (_DOCUMENT_SUFFIXES | _MORE_SUFFIXES).get(suffix)


def refuse_document(name: str, beginning: str, languages: Sequence[str]) -> None:
    """Refuse a document, since its lines are not sentences and do not match its translation's."""
    kind = kind_of_document(beginning) or document_by_name(name, languages)
    if not (kind := kind or _kind_of_fragment(beginning)):
        return
    remedy = "Align its sentences in a table first, or save them one a line, without the markup."
    if kind in _TRANSLATED_WHOLE and kind not in _HOLDING_PAIRS:
        remedy = AS_DOCUMENTS
    if kind in _HOLDING_PAIRS:
        remedy += " A file that holds both languages is given by itself, as `corpus.train`."
    raise NmtError(f"{name} is {kind}, and not line-by-line text. {remedy}")


def _kind_of_fragment(beginning: str) -> str | None:
    """Recognise HTML or Markdown by block markup alone, since a sentence may have inline tags."""
    lines = [line for line in beginning.split("\n") if line.strip()]
    tagged = [line for line in lines if _HTML_LINE.search(line) and "\t" not in line.strip()]
    if 2 * len(tagged) > len(lines):  # A line with a tab inside it is a table's row.
        return "a web page"
    signs = len(_MARKDOWN_SIGN.findall(beginning))
    if "\n\n" in beginning.strip() and (signs > 1 or _MARKDOWN_SIGN.match(beginning)):
        return "Markdown"
    return None


def read_segments(
    file: Path | BinaryIO, encoding: str | None, role: Role, reporter: Reporter
) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Yield the name and the blocks of lines of each text in a file. Only WMT's XML has several.

    A document is refused, since its markup would be translated or scored as if it were text.
    """
    name, blocks = name_of(file), read_file_blocks(file, encoding)
    first = next(blocks, [])
    beginning = _beginning(first)
    if kind := kind_of_document(beginning) or _DOCUMENT_SUFFIXES.get(suffix_of(name)):
        remedy = "Save its sentences one a line, or read the pairs in it with `nmt prepare`."
        if role == "source" and kind in _TRANSLATED_WHOLE:
            remedy = "To translate it with its markup, use `nmt translate`."
        raise NmtError(f"{name} is {kind}, and not line-by-line text. {remedy}")
    blocks = itertools.chain([first] if first else [], blocks)
    lines = itertools.chain.from_iterable(blocks)
    if is_wmt_xml(beginning):
        for label, segments in read_wmt_xml(lines, name, reporter).texts(role).items():
            yield label, iter([Segments(segments)])
    elif (marked := _marked_segments(lines, name, beginning)) is not None:
        yield name, iter(lambda: Segments(itertools.islice(marked, BLOCK_PAIRS)), [])
    else:
        if looks_like_table(name, first):
            reporter.warn(f"{name} looks like a table, but each whole line is taken as one text.")
        yield name, blocks


def looks_like_table(name: str, first_lines: list[str]) -> bool:
    filled = [line for line in first_lines if line.strip()]
    has_tabs = len(filled) > 1 and all("\t" in line.strip() for line in filled)
    return has_tabs or suffix_of(name) == ".csv"


def read_one_text(
    file: Path | BinaryIO, encoding: str | None, role: Role, reporter: Reporter
) -> Iterator[list[str]]:
    """Yield the blocks of the file's first text. Nothing is read until one is asked for."""
    (name, blocks), *others = read_segments(file, encoding, role, reporter)
    if others:
        reporter.note(f"Taking {name}, the first of its {1 + len(others)}.")
    yield from blocks


def read_texts(
    file: Path | BinaryIO, encoding: str | None, role: Role, reporter: Reporter
) -> list[Text]:
    return [
        Text(name, itertools.chain.from_iterable(blocks))
        for name, blocks in read_segments(file, encoding, role, reporter)
    ]


def one_side(lines: Iterator[str], name: str, language: str, reporter: Reporter) -> Iterator[str]:
    """Return the sentences of one of a corpus's two aligned files."""
    first = list(itertools.islice(lines, SAMPLE_LINES))
    beginning, lines = _beginning(first), itertools.chain(first, lines)
    if is_wmt_xml(beginning):
        return iter(read_wmt_xml(lines, name, reporter).in_language(language))
    marked = _marked_segments(lines, name, beginning)
    if marked is None or kind_of_document(beginning):
        refuse_document(name, beginning, [language])
    return lines if marked is None else marked


def _beginning(lines: list[str]) -> str:
    return "\n".join(line[:1000] for line in lines[:SAMPLE_LINES]).lstrip() + "\n"


def _marked_segments(lines: Iterable[str], name: str, beginning: str) -> Iterator[str] | None:
    """Return the segments of a WMT or IWSLT file without their markup, or None for plain lines."""
    if ".tags." in Path(name).name:  # IWSLT's training text has lines about each talk.
        spoken = itertools.filterfalse(_TALK_METADATA.match, lines)
        return (_TALK_HEADING.sub("", line) for line in spoken)
    is_xml = suffix_of(name) == ".xml" or _XML.match(beginning)
    if suffix_of(name) in (".sgm", ".sgml") or (not is_xml and _SGML.match(beginning)):
        # WMT's SGML is not XML: it has bare ampersands and no entities, so nothing is unescaped.
        return _segments(lines, name)
    if is_xml:
        # An XML parser would fail, since IWSLT's files have bare ampersands beside their entities.
        return (one_line(_XML_MARKUP.sub(_unescaped, each)) for each in _segments(lines, name))
    return None


def _unescaped(markup: re.Match[str]) -> str:
    return markup[1] or html.unescape(markup[2] or "")


def _segments(lines: Iterable[str], name: str) -> Iterator[str]:
    parts: list[str] | None = None  # These are the lines so far of the open segment, if any.
    opened = size = 0
    has_any = False
    for number, line in enumerate(lines, 1):
        start = 0
        for tag in _SEGMENT_TAG.finditer(line):
            has_any = True
            if bool(tag[1]) == (parts is None):
                raise _unbalanced(name, opened if parts is not None else number)
            if parts is not None:
                yield " ".join([*parts, line[start : tag.start()]]).strip()
                parts = None
            elif tag[2].endswith("/"):
                yield ""
            else:
                parts, opened, start, size = [], number, tag.end(), 0
        if parts is not None:
            parts.append(line[start:])
            if (size := size + len(line) + 1) > limits.LINE_CHARACTERS:
                break
    if parts is not None:
        raise _unbalanced(name, opened)
    if not has_any:
        raise NmtError(
            f"{name} has no <seg> elements, and markup is not line-by-line text. Save its "
            "sentences one a line, in a .txt file."
        )


def _unbalanced(name: str, line: int) -> NmtError:
    return NmtError(
        f"{name}, line {line}: a <seg> lacks its </seg>, or a </seg> lacks its <seg>. "
        "Mend it, or fetch the file again."
    )
