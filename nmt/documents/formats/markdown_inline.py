"""This module parses a paragraph of Markdown into pieces, and writes pieces back as Markdown."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import regex
from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from nmt import limits
from nmt.documents import html_elements
from nmt.documents.hidden_text import aside_of_tag
from nmt.documents.inline_codes import (
    Code,
    Piece,
    Role,
    joined,
    text_of,
    with_verbatim_elements,
    written,
)
from nmt.documents.markup_tree import attributes_of
from nmt.documents.stated_language import DocumentLanguages, language_in

Rule = Callable[[StateInline, bool], bool]

# Common dialects add a task's box, an alert, a footnote's mark, attributes, a wiki link, a formula
# and an emoji's name. CommonMark takes them all for text.
_EXTENSIONS = regex.compile(
    r"""(?P<mark> \[[ xX]\](?=\ ) | \[![A-Z]+\] | \[\^[^\]\n]+\] | \{:?\ ?[\#.][^{}]*\}
        | (?<!\w):[a-z][a-z0-9_+\-]+:(?!\w) )
    | \[\[[^\[\]]+\]\] | \$\$[^$]+\$\$ | (?<![\w$])\$[^\s$](?:[^$]*[^\s$])?\$(?![\w$])
    | \\\((?=[^()]*[\\_^=]).{1,500}?\\\)""",
    regex.VERBOSE,
)
_SPECIAL = r"\\`*_\[\]<&~"
_EMPHASIS = ("*", "_", "**", "__", "~~")


def _keeping_source(rule: Rule) -> Rule:
    """Wrap a rule so that its token keeps its source text, which markdown-it would discard."""

    def wrapped(state: StateInline, silent: bool) -> bool:
        start, before = state.pos, len(state.tokens)
        if not (found := rule(state, silent)) or silent or len(state.tokens) == before:
            return found
        last, source = state.tokens[-1], state.src[start : state.pos]
        last.meta["source"] = source
        if rule is rules_inline.link:
            end = state.md.helpers.parseLinkLabel(state, start, True) - start
            # [text] and [text][] find their target by their text, which is about to change.
            is_by_text = source[end:] in ("]", "][]")
            last.meta["source"] = f"]{source[: end + 1]}" if is_by_text else source[end:]
        return found

    return wrapped


def _extension(state: StateInline, silent: bool) -> bool:
    if not (found := _EXTENSIONS.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("mark" if found["mark"] else "code_inline", "", 0).meta["source"] = found[0]
    state.pos = found.end()
    return True


def make_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": limits.INLINE_DEPTH})
    parser.enable(["table", "strikethrough"]).disable("text_join")
    for name, rule in {
        "link": rules_inline.link,
        "image": rules_inline.image,
        "autolink": rules_inline.autolink,
        "backticks": rules_inline.backtick,
    }.items():
        parser.inline.ruler.at(name, _keeping_source(rule))
    parser.inline.ruler.before("escape", "extension", _extension)
    return parser


class Inline:
    """This class parses inline Markdown, given without indentation. Each `native` is Markdown."""

    def __init__(
        self,
        source: str,
        parser: MarkdownIt,
        references: dict[str, Any],
        languages: DocumentLanguages,
    ) -> None:
        self.languages = languages
        self.other_languages: set[str] = set()  # Elements in these languages stay untranslated.
        self.source, self.parser, self.references = source, parser, references
        self.escaped = ""  # The author escaped these characters.
        self.pieces = self._parsed(source)

    def written(self, pieces: Sequence[Piece], is_paragraph: bool) -> str | None:
        """Return the plainest Markdown that reads back as `pieces`, or None if there is none."""
        own = f"[{re.escape(self.escaped)}]" if self.escaped else "(?!)"
        for special, version in (
            (own, pieces),
            (rf"{own}|[{_SPECIAL}]", pieces),
            (rf"{own}|[{_SPECIAL}!(]", _with_room_for_emphasis(pieces)),
        ):
            text = written(version, lambda text: re.sub(special, r"\\\g<0>", text))  # noqa: B023
            if is_paragraph and not self._is_one_paragraph(text):
                text = re.sub(r"(?m)^(\d*)([-+#>=|.):]|\*(?= ))", r"\1\\\2", text)
            is_same = _outline(self._parsed(text)) == _outline(version)
            if is_same and (not is_paragraph or self._is_one_paragraph(text)):
                return text
        return None

    def _is_one_paragraph(self, text: str) -> bool:
        kinds = [token.type for token in self.parser.parse(text)]
        return kinds == ["paragraph_open", "inline", "paragraph_close"]

    def _parsed(self, source: str) -> list[Piece]:
        (line,) = self.parser.parseInline(source, {"references": self.references})
        pieces = joined(self._pieces(line.children or []))
        return with_verbatim_elements(pieces, self._is_verbatim, lambda t: t.replace("<", "&lt;"))

    def _is_verbatim(self, tag: Code) -> bool:
        stated = language_in(attributes_of(tag.native)) if tag.name else None
        if stated and self.languages.is_other(stated):
            self.other_languages.add(stated)
            return True
        return tag.name in html_elements.VERBATIM or bool(re.search(r'translate="?no', tag.native))

    def _pieces(self, siblings: list[Token]) -> Iterator[Piece]:
        tokens = iter(siblings)
        for token in tokens:
            kind = token.type
            if kind == "text_special" and token.info == "escape":
                self.escaped += token.content if token.markup != token.content else ""
            if kind in ("text", "text_special"):
                yield token.content
            elif kind in ("softbreak", "hardbreak"):
                is_soft = kind == "softbreak"
                yield Code(Role.SOFT_LINE, "\n") if is_soft else Code(Role.LINE, self._hard_break)
            elif kind == "link_open" and token.markup == "autolink":
                yield Code(
                    Role.WORD, next(t for t in tokens if t.type == "link_close").meta["source"]
                )
            elif kind == "image":
                yield from self._image(token)
            elif kind == "html_inline":
                yield _html(token.content)
            elif kind in ("code_inline", "mark"):
                yield Code(Role.MARK if kind == "mark" else Role.WORD, token.meta["source"])
            elif token.nesting > 0:
                aside = "struck" if kind == "s_open" else ""
                yield Code(Role.OPEN, token.markup or "[", aside=aside)
            else:
                yield Code(Role.CLOSE, token.meta.get("source", token.markup))

    @property
    def _hard_break(self) -> str:
        return "\\\n" if "\\\n" in self.source else "  \n"

    def _image(self, token: Token) -> Iterator[Piece]:
        """Yield an image's pieces. Its description is translated apart from the sentence."""
        source, label = token.meta["source"], f"![{token.content}"
        ending = source.removeprefix(label)
        if ending in ("]", "][]"):  # The description names the reference, and will change.
            ending = f"][{token.content}]"
        if token.children:
            yield Code(Role.OPEN, "![", aside="hidden")
            yield from self._pieces(token.children)
            yield Code(Role.CLOSE, ending)
        else:
            yield Code(Role.MARK, source)


def _html(tag: str) -> Code:
    found = re.match(r"<(/?)([A-Za-z][\w-]*)", tag)
    name = found[2].lower() if found else ""
    if not found or name in html_elements.VOID or tag.endswith("/>"):
        return Code(Role.LINE if name == "br" else Role.MARK, tag)
    if found[1]:
        return Code(Role.CLOSE, tag, name)
    return Code(Role.OPEN, tag, name, aside=aside_of_tag(name, tag))


def _with_room_for_emphasis(pieces: Sequence[Piece]) -> list[Piece]:
    """Add spaces outside emphasis where needed: _a_b and a**(b)** do not parse as emphasis."""
    result: list[Piece] = []
    for before, piece in itertools.pairwise([" ", *joined(pieces)]):
        opens_tightly = _is_emphasis(piece, Role.OPEN) and _is_tight(before, -1, Role.OPEN)
        closed_tightly = _is_emphasis(before, Role.CLOSE) and _is_tight(piece, 0, Role.CLOSE)
        result += [" ", piece] if opens_tightly or closed_tightly else [piece]
    return joined(result)


def _is_emphasis(piece: Piece, role: Role) -> bool:
    return isinstance(piece, Code) and piece.role is role and piece.native in _EMPHASIS


def _is_tight(neighbour: Piece, end: int, role: Role) -> bool:
    if isinstance(neighbour, str):
        return neighbour[end].isalnum()
    return neighbour.role is not role and "\n" not in neighbour.native


def _outline(pieces: Sequence[Piece]) -> tuple[str, list[str]]:
    """Return the text and codes that must survive parsing, sorted as ***a*** nests either way."""
    codes = (each for each in pieces if isinstance(each, Code) and each.native.strip())
    return "".join(text_of(pieces).split()), sorted(code.native for code in codes)
