"""Translate CommonMark, tables, front matter, footnotes, and MkDocs's extensions."""

import re
import urllib.parse
from collections import Counter
from typing import Any

import regex
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from nmt import limits
from nmt.documents.formats.front_matter import FrontMatter
from nmt.documents.formats.html import Page
from nmt.documents.formats.markdown_inline import Inline, make_parser
from nmt.documents.inline_codes import (
    Code,
    Piece,
    Role,
    Unit,
    has_letters,
    text_of,
    with_verbatim_elements,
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
# CommonMark would take the indented text of footnotes and MkDocs's admonitions and tabs for code.
# So the parser is shown a list item in their place, whose text is indented just as far. Only line
# numbers are taken from what it sees.
_AS_COMMONMARK = [
    (r'^( *)(?:!!!|\?\?\?\+?|===[!+]?) [\w -]*(?:"(.*)")? *$', r"\1-   # \2"),
    (r"^\[\^[^\]\s]+\]: +", "-   "),
    (r"^( *):::+ ?\w+(?: +(\w.*)|\[(.+)\] *)$", r"\1# \2\3"),
]
# The parser is shown a horizontal rule, which also ends a paragraph, in place of a formula, the
# edge of a container, an included file, MDX's statements and Jekyll's code.
_NOT_PROSE = re.compile(
    r"""^(\ *)(?: \$\$(?:[^$\n]|\n(?!\n))*+\$\$\ * | :::.* | --8<--.*
        | import\ .*\ from\ ['"].* | export\ (?:const|default)\ .*
        | \{%\ highlight\b(?s:.{0,20000}?)\{%\ endhighlight\ %\} )$""",
    re.MULTILINE | re.VERBOSE,
)


def translate_markdown(job: Job) -> bytes:
    edits = Edits(job.text())
    _Markdown(edits, job).add()
    return job.encoded(edits.translated(job))


def _too_deep(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Consume a line that is nested too deep, or the parser would skip all that follows."""
    if state.level < limits.INLINE_DEPTH - 2:  # A list and its item take a level each.
        return False
    state.line = line + 1
    state.push("too_deep", "", 0).map = [line, line + 1]
    return True


class _Markdown:
    def __init__(self, edits: Edits, job: Job) -> None:
        self.edits, self.job, self.parser = edits, job, make_parser()
        self.parser.block.ruler.before("table", "too_deep", _too_deep)
        self.front_matter = FrontMatter(edits, may_be_rules=True)
        self.languages = DocumentLanguages(job, self.front_matter.language)
        self.line_starts = [*edits.line_starts, len(edits.text)]
        self.environment: dict[str, Any] = {}
        self.headings = Counter[str]()
        self.reached = 0  # The search for a row's next cell starts at this offset.
        links = re.findall(r"(?:\]\(|\]: *|href=\")#([^\s)\"]+)", edits.text)
        self.linked_to = set(map(urllib.parse.unquote, links))

    def add(self) -> None:
        self.front_matter.add(self.job)
        text, start = self.edits.text, self.front_matter.end
        shown = "\n" * text.count("\n", 0, start) + text[start:]
        for pattern, replacement in _AS_COMMONMARK:
            shown = re.sub(pattern, replacement, shown, flags=re.MULTILINE)
        shown = _NOT_PROSE.sub(lambda m: f"{m[1]}***" + "\n" * m[0].count("\n"), shown)
        tokens = self.parser.parse(shown, self.environment)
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
        anchor = ""
        if block == "heading" and (name := self._anchor_of(inline.pieces)):
            anchor = f'<a id="{name}"></a>'
        place, original = self.edits.place(starts[0]), text[starts[0] : self.reached]

        def write(pieces: list[Piece]) -> str:
            if (new := inline.written(pieces, block == "paragraph")) is None:
                self._leave(first_line, "Markdown cannot spell the translation's markup")
                return original
            if is_cell:
                return new.replace("|", r"\|")
            if block == "heading":  # A # or a title's quotation mark must not end a heading early.
                new = re.sub(r"(?<!\S)#(?=#*$)", r"\\#", new)
                new = new.replace('"', "&quot;") if text[starts[0] - 1] == '"' else new
            return anchor + new.replace("\n", f"\n{indent}")

        unit = Unit(inline.pieces, place, is_literal=True)
        self.edits.translate(starts[0], self.reached, unit, write)

    def _anchor_of(self, heading: list[Piece]) -> str | None:
        """Return a heading's GitHub anchor if the page links to it, as translation changes it."""
        heading = with_verbatim_elements(heading, lambda tag: tag.native == "![", str)
        code = (each if isinstance(each, str) else each.native for each in heading)
        text = "".join(x for x, p in zip(code, heading, strict=True) if x is p or x.startswith("`"))
        name = regex.sub(r"[^\w\- ]", "", text.strip().lower()).replace(" ", "-")
        self.headings[name] += 1
        name += f"-{self.headings[name] - 1}" if self.headings[name] > 1 else ""
        return name if name in self.linked_to and "{#" not in written(heading) else None
