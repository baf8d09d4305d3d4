"""Translate XLIFF 1.2 and XLIFF 2."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from nmt.documents import html_elements
from nmt.documents.document import Document
from nmt.documents.formats.xliff_file import (
    XliffFile,
    has_content,
    is_copy,
    is_finished,
    is_translated,
    marked_parts,
    source_to_translate,
    state_of,
)
from nmt.documents.formats.xliff_merge import merged, places_before_merge
from nmt.documents.inline_codes import Code, Piece, Role, Unit, has_letters, written
from nmt.documents.markup_tree import (
    OTHER,
    TEXT,
    Node,
    attributes_of,
    structure_of_xml,
    with_attributes,
    xml_text,
)
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job, reading_the_output
from nmt.formats.markup import XML_ENCODING
from nmt.text.languages import short_code, spellings_of

_FOR_REVIEW_1 = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
# Version 2 has no state for "needs review". Tools show a target in the initial state as a draft.
_FOR_REVIEW_2 = {"state": "initial", "subState": "nmt:needs-review"}
_FROM_A_MEMORY_1 = {"state": "translated", "state-qualifier": "exact-match"}
_FROM_A_MEMORY_2 = {"state": "translated", "subState": "nmt:exact-match"}
_FEWEST_WORDS = 3  # A shorter target may rightly be the same as its source, as a name is.
_WRAPPING = ("g", "pc", "mrk")
# These elements come in pairs, and the listed attributes tie the two of a pair together.
_OPENING = {"bx": "rid id", "bpt": "rid id", "sc": "id", "sm": "id"}
_CLOSING = {"ex": "rid id", "ept": "rid id", "ec": "startRef id", "em": "startRef"}
_ANGULAR = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")
_ANGULAR_BLOCK = re.compile(r"LIST|PARAGRAPH|HEADING|TABLE|TAG_DIV")
_LINE_BREAK = re.compile(r"(?i)(x-|xlf:)?(lb|br)|LINE_BREAK|<br\b.*")
_IMAGE = re.compile(r"image|TAG_IMG.*")


def read_xliff(job: Job) -> Document:
    xliff = _with_copies_marked_new(XliffFile(job.text(XML_ENCODING), job), job)
    job.has_translations = any(map(is_translated, xliff.to_translate))
    if job.existing:
        with reading_the_output():
            existing = XliffFile(job.existing.text(XML_ENCODING), job.existing)
        target = job.catalogue_target(xliff.languages, existing.languages)
        given, xliff = xliff, XliffFile(merged(xliff, existing, job), job)
        places = places_before_merge(given, xliff)
    else:
        target, places = job.catalogue_target(xliff.languages), {}

    edits = Edits(xliff.text, is_bilingual=True)
    for node in xliff.to_translate:
        _Segment(node, xliff, places.get(node), edits, job).fill(target)
    if not spellings_of(target, filter(None, xliff.languages[1:])):
        for each in xliff.stating:
            edits.set_attributes(each, {xliff.target_key: short_code(target)})

    def count_sources(text: str) -> int:
        return structure_of_xml(text, "file", "group", "unit", "trans-unit", "segment", "source")

    return Document(job, [edits], count_sources)


def _with_copies_marked_new(xliff: XliffFile, job: Job) -> XliffFile:
    """Mark targets as new where a tool exported them as copies of the source without saying so."""
    segments = [each for each in xliff.to_translate if has_content(source_to_translate(each))]
    targets = [(each, each.child("target")) for each in segments]
    copies = {each: own for each, own in targets if own and is_copy(source_to_translate(each), own)}
    has_only_copies = len(copies) == len(segments) and not any(map(state_of, segments))
    if not (copies and (has_only_copies or xliff.is_monolingual)):
        return xliff
    if any(is_translated(each) for each in segments if each not in copies):
        return xliff  # The file is a translation, whatever it says of its languages.
    edits = Edits(xliff.text)
    for segment, target in copies.items():
        node, state = (segment, "initial") if xliff.is_version_2 else (target, "new")
        edits.set_attributes(node, {"state": state})
    return XliffFile(edits.applied(), job)


class _Segment:
    """This class fills the target of a <trans-unit> (version 1) or a <segment> (version 2)."""

    def __init__(
        self, node: Node, xliff: XliffFile, place: str | None, edits: Edits, job: Job
    ) -> None:
        self.node, self.xliff, self.place, self.edits, self.job = node, xliff, place, edits, job
        self.source, self.target = source_to_translate(node), node.child("target")
        self.units: list[Unit] = []

    def fill(self, language: str) -> None:
        if not has_content(self.source) or self.node.get("mq:locked") == "locked":
            return
        parts, old_parts = marked_parts(self.source), marked_parts(self.target)
        if parts and old_parts:  # Some of its sentences may be translated, and others not.
            locked = {e.get("id") for e in self.node.descendants() if e.get("locked") == "true"}
            open_parts = old_parts.keys() & parts.keys() - locked
            pairs = [(parts[mid], each) for mid, each in old_parts.items() if mid in open_parts]
            empty = [pair for pair in pairs if not self._has_translation(*pair)]
            self.job.kept += len(pairs) - len(empty)
            for source, target in empty:
                self._write(source, target.start, target.end, *self._tags_of(target, {}))
            if empty and self.target:
                self.edits.set_attributes(self.target, _FOR_REVIEW_1)
        elif self.target and self._has_translation(self.source, self.target):
            self.job.kept += 1
            is_a_sentence = len(self.source.all_text().split()) >= _FEWEST_WORDS
            if is_a_sentence and is_copy(self.source, self.target) and not state_of(self.node):
                self._leave(self.source, 'the target copies its source, but lacks state="new"')
        else:
            self._write_target(language)

    def _has_translation(self, source: Node, target: Node) -> bool:
        xml = self.xliff.text[target.inner_start : target.inner_end]
        if not is_finished(self.node) and self.job.may_redo([xml]):
            return False
        return is_translated(self.node, (source, target))

    def _state(self) -> dict[str, str]:
        is_remembered = self.edits.are_remembered(self.units)
        if self.xliff.is_version_2:
            return _FROM_A_MEMORY_2 if is_remembered else _FOR_REVIEW_2
        return _FROM_A_MEMORY_1 if is_remembered else _FOR_REVIEW_1

    def _place_of(self, node: Node) -> str:
        return self.place or self.edits.place(node.start)

    def _leave(self, node: Node, reason: str) -> None:
        self.job.leave(self._place_of(node), reason)

    def _write_target(self, language: str) -> None:
        attributes = {} if self.xliff.is_version_2 else dict(_FOR_REVIEW_1)
        if self.xliff.is_version_2:
            self.edits.set_attributes(self.node, self._state)
        elif self.node.get("approved") == "yes":
            self.edits.set_attributes(self.node, {"approved": "no"})
        if self.target:
            if self.target.get("xml:lang"):
                attributes["xml:lang"] = short_code(language)
            tags = self._tags_of(self.target, attributes)
            self._write(self.source, self.target.start, self.target.end, *tags)
            return
        if space := self.source.get("xml:space"):
            attributes["xml:space"] = space
        name, end = f"{self.node.prefix}target", self.source.end
        start_tag = self.xliff.indent(self.source) + with_attributes(f"<{name}>", attributes)
        self._write(self.source, end, end, start_tag, f"</{name}>")

    def _write(self, source: Node, start: int, end: int, start_tag: str, end_tag: str) -> None:
        pieces = list(self._pieces(source.children))
        for each in source.descendants():
            if each.local_name == "sub" and has_letters(each.all_text()):
                self._leave(each, "the text in a <sub> belongs to a code, and is not translated")
        may_copy = not any(each.get("canCopy") == "no" for each in source.descendants())
        unit = Unit(pieces, self._place_of(source), accelerators="&", may_copy_codes=may_copy)

        def write(new: list[Piece]) -> str | None:
            if self.xliff.is_version_2 and (new := _as_version_2_allows(pieces, new)) == []:
                return None
            self.job.note_draft(xml := written(new, xml_text))
            has_state = source is self.source and not self.xliff.is_version_2
            return with_attributes(start_tag, self._state() if has_state else {}) + xml + end_tag

        self.units.append(unit)
        self.edits.translate(start, end, unit, write)

    def _tags_of(self, node: Node, attributes: dict[str, str]) -> tuple[str, str]:
        start_tag = re.sub(r"\s*/>$", ">", self.xliff.start_tag(node))
        return with_attributes(start_tag, attributes), f"</{node.name}>"

    def _pieces(self, nodes: Sequence[Node]) -> Iterator[Piece]:
        position = 0
        while position < len(nodes):
            node, whole = nodes[position], self._kept_whole(nodes, position)
            position += len(whole) or 1
            if whole:
                # No word may move into protected text that no element encloses.
                role = Role.BREAK if node.name == TEXT else Role.WORD
                yield Code(role, self.xliff.text[node.start : whole[-1].end])
            elif node.name == TEXT:
                yield node.text
            elif node.local_name in _WRAPPING and node.children:
                yield Code(Role.OPEN, self.xliff.start_tag(node))
                yield from self._pieces(node.children)
                yield Code(Role.CLOSE, self.xliff.text[node.inner_end : node.end])
                if node.get("mtype") == "seg":
                    yield Code(Role.BREAK, "")
            else:
                role, name = _role_of(node)
                yield Code(role, self.xliff.xml(node), name, keeps_order=_is_fixed(node.values))
                if role is not Role.WORD and _is_block(node):
                    yield Code(Role.BREAK, "")

    def _kept_whole(self, nodes: Sequence[Node], first: int) -> Sequence[Node]:
        """Return the element, the span from <sm> to <em> or the text at `first`, if protected."""
        node, last = nodes[first], first
        if node.local_name == "sm":
            ends = (n for n in range(first, len(nodes)) if _ends(nodes[n], node))
            last = next(ends, first)
        elif node.name != TEXT and node.local_name not in _WRAPPING:
            return []
        own = nodes[first : last + 1]
        texts = [each for n in own for each in (n, *n.descendants()) if each.name == TEXT]
        return own if texts and self.xliff.protected.issuperset(texts) else []


def _ends(node: Node, start: Node) -> bool:
    return node.local_name == "em" and node.get("startRef") == start.get("id")


def _is_fixed(attributes: dict[str, str]) -> bool:
    """Tell whether a code must keep its place among its like. HTML's parser lowers the names."""
    return attributes.get("canReorder", attributes.get("canreorder", "yes")) != "yes"


def _as_version_2_allows(source: list[Piece], target: list[Piece]) -> list[Piece]:
    """Give each copy of a code an id of its own. Return [] if a code may not be copied or moved.

    An ICU plural copies codes where its target language has more forms than its source.
    """
    start_tag = functools.partial(re.match, r"<[^/!?][^>]*>")
    codes = (each for each in source if isinstance(each, Code))
    tags = {code.native: tag[0] for code in codes if (tag := start_tag(code.native))}
    values = {native: attributes_of(tag) for native, tag in tags.items()}
    ours, theirs = (
        [each.native for each in side if isinstance(each, Code) and each.native in tags]
        for side in (source, target)
    )
    fixed = [[n for n in dict.fromkeys(side) if _is_fixed(values[n])] for side in (ours, theirs)]
    surplus = Counter(theirs) - Counter(ours)
    if fixed[0] != fixed[1] or any(values[each].get("cancopy") == "no" for each in surplus):
        return []
    result, seen = list[Piece](), Counter[str]()
    for piece in target:
        if isinstance(piece, Code) and piece.native in surplus:
            native, own = piece.native, values[piece.native]
            seen[native] += 1
            if seen[native] > 1 and "id" in own:
                has_data = any(key.startswith("dataref") for key in own)
                new = {"id": f"{own['id']}-{seen[native]}"}
                new |= {} if has_data else {"copyOf": own["id"]}
                renamed = with_attributes(tags[native], new)
                piece = Code(piece.role, renamed + native.removeprefix(tags[native]))
        result.append(piece)
    return result


def _role_of(node: Node) -> tuple[Role, str]:
    """Return the role of an element without prose, and the name by which it finds its partner."""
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
    """Tell whether a code stands for the start or end of a paragraph, a list item or the like."""
    native = " ".join([node.get("equiv-text"), node.get("disp"), node.all_text()])
    names = {node.get("ctype").removeprefix("x-"), *re.findall(r"</?(\w+)", native)}
    return bool(
        names & html_elements.BLOCK or _ANGULAR_BLOCK.search(node.get("id") + node.get("equiv"))
    )
