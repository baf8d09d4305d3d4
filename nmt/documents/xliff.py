"""XLIFF 1.2 and 2."""

import re
from collections.abc import Iterator, Sequence

from nmt.documents import html_elements
from nmt.documents.edits import Edits
from nmt.documents.inline import Code, Piece, Role, Unit, written
from nmt.documents.job import Job
from nmt.documents.tree import OTHER, TEXT, Node, parse_xml, with_attributes, xml_text
from nmt.errors import NmtError
from nmt.formats.markup import XML_ENCODING
from nmt.text.languages import short_code, spellings_of

_FOR_REVIEW_1 = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
# Version 2 has no state for this. Tools show a target in the initial state as a draft.
_FOR_REVIEW_2 = {"state": "initial", "subState": "nmt:needs-review"}
_NOT_BEGUN = ("new", "needs-translation", "initial")
_WRAPPING = ("g", "pc", "mrk")
# Codes that come in pairs of elements, with the attributes that tie the two together.
_OPENING = {"bx": "rid id", "bpt": "rid id", "sc": "id", "sm": "id"}
_CLOSING = {"ex": "rid id", "ept": "rid id", "ec": "startRef id", "em": "startRef"}
_ANGULAR = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")
_ANGULAR_BLOCK = re.compile(r"LIST|PARAGRAPH|HEADING|TABLE|TAG_DIV")
_LINE_BREAK = re.compile(r"(?i)(x-|xlf:)?(lb|br)|LINE_BREAK|<br\b.*")
_IMAGE = re.compile(r"image|TAG_IMG.*")


def translate_xliff(job: Job) -> bytes:
    edits = Edits(job.text(XML_ENCODING))
    root = parse_xml(edits.text, job.name)
    if root.local_name != "xliff":
        raise job.damaged(edits.text, root.start, f"<{root.name}> is not the start of XLIFF")
    is_version_2 = root.get("version").startswith("2")
    files = (
        [root] if is_version_2 else [each for each in root.children if each.local_name == "file"]
    )
    keys = ("srcLang", "trgLang") if is_version_2 else ("source-language", "target-language")
    stated = list(dict.fromkeys((each.get(keys[0]), each.get(keys[1])) for each in files))
    sources, targets = (
        sorted(set(filter(None, side))) for side in zip(("", ""), *stated, strict=True)
    )
    if len(sources) > 1 or len(targets) > 1:
        pairs = " and ".join(f"{source} to {target or '?'}" for source, target in stated)
        raise NmtError(f"{job.name} translates {pairs}. Export each pair as a file of its own.")
    old = next((each for each in targets if each not in sources), None)
    target = job.named_target(next(iter(sources), None), old)

    for unit in _to_translate(root, "segment" if is_version_2 else "trans-unit", True):
        if not (source := unit.child("source")):
            raise job.damaged(edits.text, unit.start, f"<{unit.name}> has no <source>")
        _Segment(unit, source, is_version_2, edits, job).fill()
    if not (old and spellings_of(target, [old])):
        if job.kept and old:
            raise NmtError(
                f"{job.name} holds translations into {old}, and not {target}. Check `target_lang`."
            )
        for each in files:
            tag = with_attributes(
                edits.text[each.start : each.inner_start], {keys[1]: short_code(target)}
            )
            edits.replace(each.start, each.inner_start, tag)
    return job.encoded(edits.applied(job))


def _to_translate(parent: Node, name: str, is_wanted: bool) -> Iterator[Node]:
    for node in parent.children:
        wanted = {"yes": True, "no": False}.get(node.get("translate"), is_wanted)
        if node.local_name != name:
            yield from _to_translate(node, name, wanted)
        elif wanted:
            yield node


class _Segment:
    """A <trans-unit> of version 1, or a <segment> of version 2."""

    def __init__(
        self, node: Node, source: Node, is_version_2: bool, edits: Edits, job: Job
    ) -> None:
        self.node, self.is_version_2, self.edits, self.job = node, is_version_2, edits, job
        self.source, self.target = node.child("seg-source") or source, node.child("target")
        self.prefix = source.name.removesuffix("source")

    def fill(self) -> None:
        if not self._has_content(self.source) or self.node.get("mq:locked") == "locked":
            return
        parts, old_parts = _marked_parts(self.source), _marked_parts(self.target)
        if parts and old_parts:  # Some of its sentences may be translated, and others not.
            locked = {e.get("id") for e in self.node.descendants() if e.get("locked") == "true"}
            open_parts = old_parts.keys() & parts.keys() - locked
            pairs = [(parts[mid], each) for mid, each in old_parts.items() if mid in open_parts]
            empty = [pair for pair in pairs if not self._is_translation(*pair)]
            self.job.kept += len(pairs) - len(empty)
            for source, target in empty:
                self._write(source, target.start, target.end, *self._tags_of(target, {}))
            if empty and self.target:
                self._set(self.target, _FOR_REVIEW_1)
        elif self.target and self._is_translation(self.source, self.target):
            self.job.kept += 1
        else:
            self._write_target()

    def _is_translation(self, source: Node, target: Node) -> bool:
        """Many tools start a target as a copy of its source."""
        assert self.target
        state = (
            (self.node.get("state") or "initial") if self.is_version_2 else self.target.get("state")
        )
        is_copy = target.all_text().split() == source.all_text().split()
        is_fresh_copy = is_copy and state in _NOT_BEGUN and not self.node.get("subState")
        self.job.copies += is_copy and not is_fresh_copy
        return self._has_content(target) and not is_fresh_copy

    def _write_target(self) -> None:
        attributes = {} if self.is_version_2 else dict(_FOR_REVIEW_1)
        if self.is_version_2:
            self._set(self.node, _FOR_REVIEW_2)
        elif self.node.get("approved") == "yes":
            self._set(self.node, {"approved": "no"})
        if self.target:
            if self.target.get("xml:lang"):
                attributes["xml:lang"] = short_code(self.job.languages()[1] or "")
            tags = self._tags_of(self.target, attributes)
            self._write(self.source, self.target.start, self.target.end, *tags)
            return
        if space := self.source.get("xml:space"):
            attributes["xml:space"] = space
        before = self.edits.text[self.node.inner_start : self.source.start]
        indent = before[len(before.rstrip()) :]
        start_tag = indent + with_attributes(f"<{self.prefix}target>", attributes)
        end = self.source.end
        self._write(self.source, end, end, start_tag, f"</{self.prefix}target>")

    def _write(self, source: Node, start: int, end: int, start_tag: str, end_tag: str) -> None:
        pieces = list(self._pieces(source.children))
        unit = Unit(pieces, self.edits.place(source.start), accelerators="&")
        self.edits.translate(
            start, end, unit, lambda new: start_tag + written(new, xml_text) + end_tag
        )

    def _tags_of(self, node: Node, attributes: dict[str, str]) -> tuple[str, str]:
        start_tag = re.sub(r"\s*/>$", ">", self.edits.text[node.start : node.inner_start])
        return with_attributes(start_tag, attributes), f"</{node.name}>"

    def _set(self, node: Node, attributes: dict[str, str]) -> None:
        tag = with_attributes(self.edits.text[node.start : node.inner_start], attributes)
        self.edits.replace(node.start, node.inner_start, tag)

    @staticmethod
    def _has_content(node: Node) -> bool:
        empty = (TEXT, OTHER, "mrk")
        return any(each.text.strip() or each.local_name not in empty for each in node.descendants())

    def _pieces(self, nodes: Sequence[Node]) -> Iterator[Piece]:
        text = self.edits.text
        for node in nodes:
            is_protected = node.get("translate") == "no" or node.get("mtype") == "protected"
            if node.name == TEXT:
                yield node.text
            elif node.local_name in _WRAPPING and node.children and not is_protected:
                yield Code(Role.OPEN, text[node.start : node.inner_start])
                yield from self._pieces(node.children)
                yield Code(Role.CLOSE, text[node.inner_end : node.end])
                if node.get("mtype") == "seg":
                    yield Code(Role.BREAK, "")
            else:
                role, name = _role_of(node)
                yield Code(role, text[node.start : node.end], name)
                if role is not Role.WORD and _is_block(node):
                    yield Code(Role.BREAK, "")


def _marked_parts(node: Node | None) -> dict[str, Node]:
    marks = node.descendants() if node else ()
    return {each.get("mid"): each for each in marks if each.get("mtype") == "seg"}


def _role_of(node: Node) -> tuple[Role, str]:
    """Of an element that holds no prose, with the name by which it finds its partner."""
    kind = node.local_name
    for role, kinds in ((Role.OPEN, _OPENING), (Role.CLOSE, _CLOSING)):
        if kind in kinds:
            return role, f"id {next(filter(None, map(node.get, kinds[kind].split())), '')}"
    hints = [*map(node.get, ("ctype", "type", "subType", "id", "equiv")), node.all_text()]
    if angular := next(filter(None, map(_ANGULAR.fullmatch, hints)), None):
        return Role.OPEN if angular[1] == "START" else Role.CLOSE, angular[2]
    if any(map(_LINE_BREAK.fullmatch, hints)):
        return Role.LINE, ""
    is_mark = kind in (OTHER, "it") or (kind in _WRAPPING and not node.children)
    return Role.MARK if is_mark or any(map(_IMAGE.fullmatch, hints)) else Role.WORD, ""


def _is_block(node: Node) -> bool:
    """Whether it stands for the start or the end of a paragraph, a list's item or the like."""
    native = " ".join([node.get("equiv-text"), node.get("disp"), node.all_text()])
    names = {node.get("ctype").removeprefix("x-"), *re.findall(r"</?(\w+)", native)}
    return bool(
        names & html_elements.BLOCK or _ANGULAR_BLOCK.search(node.get("id") + node.get("equiv"))
    )
