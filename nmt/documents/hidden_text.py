"""Words that are hidden or struck out are asides: they take no part in the sentence around them.

They are moved behind the text, where they are translated as sentences of their own. A mark holds
their place meanwhile, and word alignment carries it into the translation.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from nmt.documents.inline_codes import Code, Piece, Role, partners, text_of
from nmt.documents.markup_tree import Node, attributes_of

Aside = Literal["", "hidden", "struck"]

_HIDDEN_ELEMENTS = ("noscript", "rp", "rt", "script", "style", "template")
_STRUCK_ELEMENTS = ("del", "s", "strike")
# Common style sheets hide an element that has one of these classes.
_HIDDEN_CLASSES = {"hidden", "d-none", "invisible", "is-hidden", "sr-only", "screen-reader-text"}
_HIDDEN_CLASSES |= {"visually-hidden", "visuallyhidden"}
_STRUCK_CLASSES = {"line-through", "text-decoration-line-through", "strikethrough"}
_HIDDEN_STYLE = re.compile(
    r"""(?ix)(?<![\w-])(?: display\s*:\s*none | visibility\s*:\s*(?:hidden|collapse)
    | (?:opacity|font-size)\s*:\s*0(?![\d.]*[1-9]) | mso-hide\s*:\s*all )"""
)
_STRUCK_STYLE = re.compile(r"(?i)text-decoration(?:-line)?\s*:[^;]*line-through")
_RULE = re.compile(r"(?<![^{};])([^{};]*+)\{([^{}]*+)\}")
# This matches CSS comments, and rules for printing or for the steps of an animation.
_NOT_ALWAYS_IN_FORCE = re.compile(
    r"(?s)/\*.*?(?:\*/|\Z)|@(?:media\s+print|[\w-]*keyframes)[^{}]*+\{(?:[^{}]*+\{[^{}]*+\})*+\s*\}"
)


def _aside_by_style(declarations: str) -> Aside:
    if _HIDDEN_STYLE.search(declarations):
        return "hidden"
    return "struck" if _STRUCK_STYLE.search(declarations) else ""


def aside_of(element: str, attributes: dict[str, str]) -> Aside:
    """Tell what an HTML element does to the words within it."""
    classes = set(attributes.get("class", "").split())
    if element in _HIDDEN_ELEMENTS or "hidden" in attributes or classes & _HIDDEN_CLASSES:
        return "hidden"
    if element == "input" and attributes.get("type", "").lower() == "hidden":
        return "hidden"
    is_struck = element in _STRUCK_ELEMENTS or classes & _STRUCK_CLASSES
    return _aside_by_style(attributes.get("style", "")) or ("struck" if is_struck else "")


def aside_of_tag(element: str, start_tag: str) -> Aside:
    return aside_of(element, attributes_of(start_tag))


class StyleSheets:
    """This class holds the <style> rules that hide or strike out an element, a class or an id.

    Of a longer selector only the last part is compared. Words that are wrongly taken for an aside
    are still translated, so that errs on the safe side.
    """

    def __init__(self, root: Node) -> None:
        # Each rule is kept under the last name in its selector.
        self._rules: dict[str, list[tuple[set[str], Aside]]] = {}
        css = " ".join(each.all_text() for each in root.descendants() if each.name == "style")
        for selectors, declarations in _RULE.findall(_NOT_ALWAYS_IN_FORCE.sub("", css)):
            aside = _aside_by_style(declarations)
            for selector in selectors.split(",") if aside else []:
                *outer, last = re.split(r"[\s>+~]+", selector.strip())
                parts = re.findall(r"[.#]?[\w-]+", last)
                if "".join(parts) == last and parts and (last[0] in ".#" or parts[1:] or not outer):
                    self._rules.setdefault(parts[-1], []).append((set(parts), aside))

    def aside_of(self, node: Node) -> Aside:
        own = {node.name, f"#{node.get('id')}", *(f".{c}" for c in node.get("class").split())}
        rules = (rule for name in sorted(own) for rule in self._rules.get(name, []))
        by_rule = (aside for parts, aside in rules if parts <= own)
        return aside_of(node.name, node.values) or next(by_rule, "")


class Asides:
    """This class rearranges a text: `pieces` has the asides at the end, each after a break."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._breaks: dict[Piece, Code] = {}  # Each mark maps to the break before its aside.
        self._own: set[Code] = set()
        self._closings = partners(pieces)
        self._waiting: list[tuple[Code, list[Piece]]] = []
        self.pieces = list(self._without_asides(pieces))
        for mark, aside in self._waiting:  # The list grows where struck words hold hidden ones.
            # With a tag around it all, no translated word can fall outside the aside's own tags.
            before, opening, closing = (Code(r, "") for r in (Role.BREAK, Role.OPEN, Role.CLOSE))
            self._breaks[mark] = before
            self._own |= {opening, closing}
            kind = aside[0].aside if isinstance(aside[0], Code) else ""
            inner = self._without_asides(aside, kind) if kind == "struck" else aside
            self.pieces += [before, opening, *inner, closing]

    def __bool__(self) -> bool:
        return bool(self._breaks)

    def restored(self, translation: Sequence[Piece]) -> list[Piece]:
        """Return a translation of `pieces` with each aside at its mark."""
        parts: dict[Piece, list[Piece]] = {each: [] for each in self._breaks.values()}
        current = main = list[Piece]()
        for piece in translation:
            if piece in parts:
                current = parts[piece]
            elif piece not in self._own:
                current.append(piece)
        result, waiting = [], main[::-1]
        while waiting:
            if (piece := waiting.pop()) in self._breaks:
                waiting += parts[self._breaks[piece]][::-1]
            else:
                result.append(piece)
        return result

    def _without_asides(self, pieces: Sequence[Piece], within: str = "") -> Iterator[Piece]:
        position = 0
        while position < len(pieces):
            end = position
            # Neighbours of one kind are one aside, as when a word of a hidden sentence is bold.
            while (kind := self._kind(pieces, end)) not in ("", within):
                if kind != self._kind(pieces, position):
                    break
                end = pieces.index(self._closings[pieces[end]], end) + 1  # type: ignore[index]
            if aside := list(pieces[position:end]):
                # A mark may move, so a break is used where placeholders such as %s must keep order.
                must_stay = any(isinstance(each, Code) and each.keeps_order for each in aside)
                mark = Code(Role.BREAK if must_stay else Role.MARK, "")
                self._waiting.append((mark, aside))
                yield mark
                # In "will<s> never </s>pay", the words on either side are still two.
                around = [text_of(pieces[position - 1 : position]), text_of(pieces[end : end + 1])]
                if around[0][-1:].isalnum() and around[1][:1].isalnum() and " " in text_of(aside):
                    yield " "
            else:
                yield pieces[position]
            position = max(end, position + 1)

    def _kind(self, pieces: Sequence[Piece], position: int) -> str:
        piece = pieces[position] if position < len(pieces) else ""
        return piece.aside if isinstance(piece, Code) and piece in self._closings else ""
