"""Markdown: CommonMark with tables, front matter, footnotes, and MkDocs's admonitions and tabs."""

import functools
import json
import re
import urllib.parse
from collections import Counter
from typing import Any

import regex
import yaml
from markdown_it.token import Token

from nmt.documents.edits import Edits
from nmt.documents.html import Page
from nmt.documents.inline import Piece, Unit, has_letters, text_of, written
from nmt.documents.job import Job
from nmt.documents.markdown_inline import Inline, make_parser
from nmt.documents.tree import parse_html

_FRONT_MATTER = re.compile(
    r"\A(---|\+\+\+)\s*\n(?:[\w#\[-].*\n)(?:.*\n)*?(?:\1|\.\.\.)[ \t]*$", re.MULTILINE
)
_FRONT_MATTER_PROSE = re.compile(
    r"(?m)^(?:title|subtitle|description|summary)(?::| =)[ \t]+(.*\S)[ \t]*$(?!\n[ \t])"
)
# CommonMark would take the indented text of these for code. So the parser is shown a list item
# in their place, whose text is indented just as far. Only line numbers are taken from what it sees.
_AS_COMMONMARK = [
    (r'^( *)(?:!!!|\?\?\?\+?|===[!+]?) [\w -]*(?:"(.*)")? *$', r"\1-   # \2"),
    (r"^\[\^[^\]\s]+\]: +", "-   "),
    (r"^( *):::+\w+ +(\w.*)$", r"\1# \2"),
]
# These it is shown as a rule, which also ends a paragraph: a formula, the edge of a container,
# an included file, MDX's statements and Jekyll's code.
_NOT_PROSE = re.compile(
    r"""^(\ *)(?: \$\$(?:[^$\n]|\n(?!\n))*+\$\$\ * | :::.* | --8<--.*
        | import\ .*\ from\ ['"].* | export\ (?:const|default)\ .*
        | \{%\ highlight\b(?s:.{0,20000}?)\{%\ endhighlight\ %\} )$""",
    re.MULTILINE | re.VERBOSE,
)


def translate_markdown(job: Job) -> bytes:
    edits = Edits(job.text())
    _Markdown(edits, job).add()
    return job.encoded(edits.applied(job))


class _Markdown:
    def __init__(self, edits: Edits, job: Job) -> None:
        self.edits, self.job, self.parser = edits, job, make_parser()
        self.line_starts = [0, *(match.end() for match in re.finditer(r"\n|\Z", edits.text))]
        self.environment: dict[str, Any] = {}
        self.headings = Counter[str]()
        self.reached = 0  # The cells of a row are found one after the other.
        links = re.findall(r"(?:\]\(|\]: *|href=\")#([^\s)\"]+)", edits.text)
        self.linked_to = set(map(urllib.parse.unquote, links))

    def add(self) -> None:
        shown = self.edits.text
        if front_matter := _FRONT_MATTER.match(shown):
            self._add_front_matter(front_matter)
            shown = "\n" * front_matter[0].count("\n") + shown[front_matter.end() :]
        for pattern, replacement in _AS_COMMONMARK:
            shown = re.sub(pattern, replacement, shown, flags=re.MULTILINE)
        shown = _NOT_PROSE.sub(lambda m: f"{m[1]}***" + "\n" * m[0].count("\n"), shown)
        tokens = self.parser.parse(shown, self.environment)
        for before, token in zip([tokens[0], *tokens] if tokens else [], tokens, strict=False):
            if token.type == "inline" and has_letters(token.content):
                self._add_inline(token, before.type.removesuffix("_open"))
            elif token.type == "html_block" and token.map:
                self._add_html(token.content, *token.map)

    def _add_html(self, content: str, first_line: int, end_line: int) -> None:
        text, line_start = self.edits.text, self.line_starts[first_line]
        start, end = text.index("<", line_start), self.line_starts[end_line]
        if ">" not in text[line_start:start] or end_line == first_line + 1:
            Page(self.edits).add(parse_html(text, self.job.name, start, end))
        elif has_letters(parse_html(content, self.job.name).all_text()):
            place = f"{self.job.name}, line {first_line + 1}"
            self.job.reporter.warn(f"{place}: HTML within a quotation is left as it was.")

    def _add_front_matter(self, block: re.Match[str]) -> None:
        for found in _FRONT_MATTER_PROSE.finditer(self.edits.text, 0, block.end()):
            if isinstance(value := _from_yaml(found[1]), str) and value:
                unit = Unit([value], self.edits.place(found.start()))
                self.edits.translate(*found.span(1), unit, functools.partial(_as_yaml, found[1]))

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
                self.job.reporter.warn(f"{self.job.name}, line {number + 1}: left as it was.")
                return
            starts.append(found)
            self.reached = found + len(line)

        inline = Inline("\n".join(lines), self.parser, self.environment.get("references", {}))
        if not has_letters(text_of(inline.pieces)):
            return
        # What stands before each further line, such as a list's indentation or a quotation's >.
        indent = text[self.line_starts[token.map[0] + 1] : starts[1]] if starts[1:] else ""
        anchor = ""
        if block == "heading" and (name := self._anchor_of(inline.pieces)):
            anchor = f'<a id="{name}"></a>'
        place, original = self.edits.place(starts[0]), text[starts[0] : self.reached]

        def write(pieces: list[Piece]) -> str:
            if (new := inline.written(pieces, block == "paragraph")) is None:
                self.job.reporter.warn(
                    f"{self.job.name}, {place}: left as it was, since Markdown cannot spell its "
                    "translation's markup."
                )
                return original
            if is_cell:
                return new.replace("|", r"\|")
            if block == "heading":  # It must not end early, at a # or at a title's quotation mark.
                new = re.sub(r"(?<!\S)#(?=#*$)", r"\\#", new)
                new = new.replace('"', "&quot;") if text[starts[0] - 1] == '"' else new
            return anchor + new.replace("\n", f"\n{indent}")

        self.edits.translate(starts[0], self.reached, Unit(inline.pieces, place), write)

    def _anchor_of(self, heading: list[Piece]) -> str | None:
        """Its name as GitHub makes it, if the page links to that. A translation has another."""
        code = (each if isinstance(each, str) else each.native for each in heading)
        text = "".join(x for x, p in zip(code, heading, strict=True) if x is p or x.startswith("`"))
        name = regex.sub(r"[^\w\- ]", "", text.strip().lower()).replace(" ", "-")
        self.headings[name] += 1
        name += f"-{self.headings[name] - 1}" if self.headings[name] > 1 else ""
        return name if name in self.linked_to and "{#" not in written(heading) else None


def _from_yaml(text: str) -> object:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return None


def _as_yaml(original: str, pieces: list[Piece]) -> str:
    text = written(pieces)
    is_plain = original[0] not in "\"'" and _from_yaml(text) == text
    return text if is_plain else json.dumps(text, ensure_ascii=False)
