"""Translate CommonMark, tables, front matter, footnotes, and MkDocs's extensions."""

import re
from typing import Any

import regex
from markdown_it.token import Token

from nmt.documents.document import Document
from nmt.documents.formats.front_matter import FrontMatter
from nmt.documents.formats.html import Page
from nmt.documents.formats.markdown_anchors import Anchors, anchors_linked_in
from nmt.documents.formats.markdown_blocks import blocks_of, structure_of_markdown
from nmt.documents.formats.markdown_inline import Inline, make_parser
from nmt.documents.inline_codes import (
    Code,
    Piece,
    Role,
    Unit,
    has_letters,
    text_of,
    written,
)
from nmt.documents.markup_tree import parse_html
from nmt.documents.stated_language import DocumentLanguages
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job

# This finds text that people read within markup: a link's title, or an attribute of a tag.
_READ_IN_A_CODE = regex.compile(
    r"""\s["'(][^"'\n]*\p{L}.*["')]\s*\)$ | \s(?:alt|title|aria-label)=["'][^"'\p{L}]*\p{L}""",
    regex.VERBOSE,
)


def read_markdown(job: Job) -> Document:
    edits = Edits(job.text())
    _Markdown(edits, job).add()
    return Document(job, [edits], structure_of_markdown)


class _Markdown:
    def __init__(self, edits: Edits, job: Job) -> None:
        self.edits, self.job, self.parser = edits, job, make_parser()
        self.front_matter = FrontMatter(edits, may_be_rules=True)
        self.languages = DocumentLanguages(job, self.front_matter.language)
        self.line_starts = [*edits.line_starts, len(edits.text)]
        self.environment: dict[str, Any] = {}
        self.anchors = Anchors({*job.linked_to, *anchors_linked_in(edits.text).get("", ())})
        self.reached = 0  # The search for a row's next cell starts at this offset.

    def add(self) -> None:
        self.front_matter.add(self.job)
        tokens = blocks_of(self.edits.text, self.front_matter.end, self.environment)
        for index, token in enumerate(tokens):
            if token.type == "inline" and has_letters(token.content):
                self._add_inline(token, tokens[index - 1].type.removesuffix("_open"))
            elif token.type == "html_block" and token.map:
                self._add_html(token.content, *token.map)
            elif token.type == "too_deep" and token.map:
                self._leave(token.map[0], "lists or quotations are nested too deep")
        for reference in self.environment.get("references", {}).values():
            if has_letters(reference["title"]):
                self._leave(reference["map"][0], "a link's title is not translated")

    def _leave(self, line: int, reason: str) -> None:
        """Record that a passage stays untranslated. `line` counts from 0, as in the parser."""
        self.job.leave(f"line {line + 1}", reason)

    def _add_html(self, content: str, first_line: int, end_line: int) -> None:
        text, line_start = self.edits.text, self.line_starts[first_line]
        start, end = text.index("<", line_start), self.line_starts[end_line]
        if ">" not in text[line_start:start] or end_line == first_line + 1:
            root = parse_html(text, self.job.name, start, end)
            Page(self.edits, root, self.languages).add(root)
        elif has_letters(parse_html(content, self.job.name).all_text()):
            self._leave(first_line, "HTML of several lines within a quotation is not translated")

    def _add_inline(self, token: Token, block: str) -> None:
        text, is_cell = self.edits.text, block in ("th", "td")
        assert token.map
        lines = [line.lstrip(" \t") for line in token.content.split("\n")]
        starts = []
        for number, line in enumerate(lines, token.map[0]):
            first, last = self.line_starts[number : number + 2]
            line = line.replace("|", r"\|") if is_cell else line
            found = (
                text.find(line, max(first, self.reached), last)
                if is_cell
                else text.rfind(line, first, last)
            )
            if found < 0:
                self._leave(token.map[0], "its Markdown is too unusual to be written back")
                return
            starts.append(found)
            self.reached = found + len(line)

        references, first_line = self.environment.get("references", {}), token.map[0]
        inline = Inline("\n".join(lines), self.parser, references, self.languages)
        for language in inline.other_languages:
            self.languages.leave(self.edits.place(starts[0]), language)
        for code in inline.pieces:
            is_markup = isinstance(code, Code) and code.role is not Role.WORD
            if is_markup and _READ_IN_A_CODE.search(written([code])):
                self._leave(first_line, "a link's title or a tag's attribute is not translated")
        if not has_letters(text_of(inline.pieces)):
            return
        # Each further line starts with this, such as a list's indentation or a quotation's >.
        indent = text[self.line_starts[token.map[0] + 1] : starts[1]] if starts[1:] else ""
        anchor = self.anchors.tags_for(inline.pieces) if block == "heading" else ""
        place = self.edits.place(starts[0])

        def write(pieces: list[Piece]) -> str | None:
            if (new := inline.written(pieces, block == "paragraph")) is None:
                return None
            if is_cell:
                return new.replace("|", r"\|")
            if block == "heading":  # A # or a title's quotation mark must not end a heading early.
                new = re.sub(r"(?<!\S)#(?=#*$)", r"\\#", new)
                new = new.replace('"', "&quot;") if text[starts[0] - 1] == '"' else new
            return anchor + new.replace("\n", f"\n{indent}")

        unit = Unit(inline.pieces, place, is_literal=True)
        self.edits.translate(starts[0], self.reached, unit, write)
