"""Tell whether a run in Word is hidden or struck out, directly or by its styles."""

from collections.abc import Iterator

from nmt.documents.hidden_text import Aside
from nmt.documents.markup_tree import Node

_PROPERTIES: dict[str, Aside] = {"vanish": "hidden", "strike": "struck", "dstrike": "struck"}


class Styles:
    def __init__(self, root: Node | None) -> None:
        """`root` is the root of the part with the styles, or None if the document lacks one."""
        styles = [each for each in (root.children if root else []) if each.local_name == "style"]
        self._by_id = {_attribute(each, "styleId"): each for each in styles}
        defaults = (each for each in styles if _attribute(each, "default") in ("1", "true", "on"))
        self._default_ids = {_attribute(s, "type"): _attribute(s, "styleId") for s in defaults}
        self._defaults = _below(root, "docDefaults", "rPrDefault", "rPr")

    def aside_of(self, run: Node, paragraph: Node) -> Aside:
        """Tell whether the run is hidden or struck out. Its own setting overrides its styles.

        If both the paragraph's style and the character style set a property, they cancel out.
        ECMA-376 calls these toggle properties, in part 1, section 17.7.3.
        """
        styles = [
            list(self._inherited(_below(paragraph, "pPr", "pStyle"), "paragraph")),
            list(self._inherited(_below(run, "rPr", "rStyle"), "character")),
        ]
        for name, aside in _PROPERTIES.items():
            is_on = _first_setting(name, [run.child("rPr")])
            if is_on is None:
                by_paragraph, by_character = (bool(_first_setting(name, s)) for s in styles)
                is_on = _first_setting(name, [self._defaults]) or by_paragraph != by_character
            if is_on:
                return aside
        return ""

    def _inherited(self, reference: Node | None, kind: str) -> Iterator[Node | None]:
        """Yield the run properties of a style, and then those of the styles that it is based on."""
        name = _attribute(reference, "val") if reference else self._default_ids.get(kind, "")
        for _ in self._by_id:  # The loop is bounded, since a damaged file may have a cycle.
            if not (style := self._by_id.get(name)):
                return
            yield style.child("rPr")
            name = _attribute(base, "val") if (base := style.child("basedOn")) else ""


def _first_setting(name: str, properties: list[Node | None]) -> bool | None:
    found = next(filter(None, (_below(each, name) for each in properties)), None)
    return _attribute(found, "val") not in ("0", "false", "off") if found else None


def _below(node: Node | None, *path: str) -> Node | None:
    for name in path:
        node = node.child(name) if node else None
    return node


def _attribute(node: Node, name: str) -> str:
    """Return an attribute's value. In Word, its name has the same prefix as its element's."""
    return node.get(node.prefix + name)
