"""Merge an XLIFF file with the translation of an earlier version of it.

The result has the new file's units in their order. Each gets the target, the state and the notes
of its partner in the existing output. Units that have left the file stay, after the others.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from nmt.documents.formats.xliff_file import (
    XliffFile,
    is_finished,
    is_translated,
    source_to_translate,
)
from nmt.documents.markup_tree import OTHER, TEXT, Node, with_attributes, xml_text
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import CannotMergeError, Job

_UNITS = ("trans-unit", "unit", "bin-unit")
_GROUPS = ("file", "group")
_WRAPPERS = ("body", "header", "phase-group", "notes")
# These elements of a unit stand side by side, and are its source and its translation.
_TEXTS_1 = ("source", "seg-source", "target", "bin-source", "bin-target")
_TEXTS = (*_TEXTS_1, "originalData", "segment", "ignorable")
_REPEATABLE = ("note", "alt-trans", "phase", "tool", OTHER)
_ANNOTATIONS = ("mrk", "sm", "em", OTHER)  # A reviewer may add these to a source.


def merged(new: XliffFile, old: XliffFile, job: Job) -> str:
    assert job.existing
    if new.is_version_2 != old.is_version_2:
        raise CannotMergeError(
            f"{job.existing.name} is in another version of XLIFF than {job.name}."
        )
    archive = Edits(old.text)
    for unit, partner in _partners(new, old).items():
        if _is_displaced(partner, unit):
            job.outdated += _source_of(partner) != _source_of(unit)
            _archive(partner, old, archive)
    return _Merger(new, XliffFile(archive.applied(), job.existing), job).text()


def places_before_merge(new: XliffFile, result: XliffFile) -> dict[Node, str]:
    """Map the segments of a merge's `result` to their lines in the file that the user gave."""
    place = Edits(new.text).place
    lines = {key: place(source_to_translate(each).start) for each, key in _segment_keys(new)}
    return {each: lines[key] for each, key in _segment_keys(result) if key in lines}


def _segment_keys(xliff: XliffFile) -> Iterator[tuple[Node, object]]:
    """Yield each segment to translate with a key that a merge keeps, and that no other has."""
    seen, wanted = Counter[object](), set(xliff.to_translate)
    for number, file in enumerate(xliff.files):
        for unit in _units_in(file):
            for segment in filter(wanted.__contains__, _segments(unit)):
                key = number, unit.get("id"), *source_to_translate(segment).all_text().split()
                seen[key] += 1
                yield segment, (key, seen[key])


def _partners(new: XliffFile, old: XliffFile) -> dict[Node, Node]:
    """Map each new unit to its old one. Sources count before ids, which tools may renumber."""
    has_several = len(new.files) > 1 or len(old.files) > 1

    def keys(xliff: XliffFile) -> dict[Node, list[object]]:
        found: dict[Node, list[object]] = {}
        for file in xliff.files:
            name = _name_of(file) if has_several else ""
            for unit in _units_in(file):
                source, id = _source_of(unit), unit.get("id")
                label = unit.get("resname") or unit.get("name") or id
                found[unit] = [(name, label, source), (name, id, source), source, (name, label)]
        return found

    ours, theirs = keys(new), keys(old)
    partners: dict[Node, Node] = {}
    for rank in range(4):
        waiting: dict[object, deque[Node]] = defaultdict(deque)
        for unit, own in theirs.items():
            waiting[own[rank]].append(unit)
        for unit, own in ours.items():
            if unit not in partners and waiting[own[rank]]:
                partners[unit] = waiting[own[rank]].popleft()
                del theirs[partners[unit]]
    return partners


def _is_displaced(old: Node, new: Node) -> bool:
    """Tell whether the source has changed, or a finished new target replaces an old draft."""
    is_better = _is_finished(new) and not _is_finished(old) and _target_of(new) != _target_of(old)
    return _is_begun(old) and (_source_of(old) != _source_of(new) or is_better)


def _archive(unit: Node, xliff: XliffFile, edits: Edits) -> None:
    """Copy a unit's translation to where translators' tools show an earlier one."""
    prefix, texts = unit.prefix, _children(unit, *_TEXTS)
    indent = xliff.indent(texts[0])
    if not xliff.is_version_2:
        pair = "".join(map(xliff.xml, _children(unit, "source", "target")))
        element = f'<{prefix}alt-trans alttranstype="previous-version">{pair}</{prefix}alt-trans>'
        edits.replace(texts[-1].end, texts[-1].end, indent + element)
        return
    source, target = (
        "".join(xliff.text[each.inner_start : each.inner_end] for each in _sides(unit, name))
        for name in ("source", "target")
    )
    text = xml_text(f"Earlier source: {source}\nEarlier translation: {target}")
    note = f'<{prefix}note category="previous-version">{text}</{prefix}note>'
    notes = unit.child("notes")
    if notes and (others := _children(notes, "note")):
        edits.replace(others[-1].end, others[-1].end, xliff.indent(others[-1]) + note)
    else:
        element = f"<{prefix}notes>{note}</{prefix}notes>{indent}"
        edits.replace(texts[0].start, texts[0].start, element)


class _Merger:
    def __init__(self, new: XliffFile, old: XliffFile, job: Job) -> None:
        self.new, self.old, self.job, self.edits = new, old, job, Edits(new.text)
        self.partners = {theirs: ours for ours, theirs in _partners(new, old).items()}
        self.parents = {
            c: node for node in (new.root, *new.root.descendants()) for c in node.children
        }
        self.ids = {file: {each.get("id") for each in _units_in(file)} - {""} for file in new.files}
        self.old_ids = {each.get("id") for each in old.root.descendants()}

    def text(self) -> str:
        for old, new in self.partners.items():
            self._merge_unit(new, old)
        self._merge_container(self.new.root, self.old.root)
        return self.edits.applied()

    def _merge_unit(self, new: Node, old: Node) -> None:
        ours, theirs = _children(new, *_TEXTS), _children(old, *_TEXTS)
        others = [each for each in _elements(old) if each not in theirs]
        attributes = _missing_attributes(new, old)
        attributes.pop("approved", None)
        if ours and _is_begun(old) and not _is_displaced(old, new):
            start, end = theirs[0].start, theirs[-1].end
            self.edits.replace(ours[0].start, ours[-1].end, self.old.text[start:end])
            others = [each for each in others if not start < each.start < end]
            attributes |= {key: old.get(key) for key in ("approved",) if old.get(key)}
            # A tool keeps a translation's status in elements of its own, such as <sdl:seg-defs>.
            for each, twin in self._twins(others, new).items():
                if each.prefix not in ("", old.prefix):
                    self.edits.replace(twin.start, twin.end, self.old.xml(each))
            if _is_finished(new) and _target_of(new) != _target_of(old):
                self.job.conflicts.append(self.edits.place(new.start))
        position = ours[-1].end if ours and not self.new.is_version_2 else new.inner_start
        self._add(new, attributes, list(self._missing(others, new, position)))

    def _merge_container(self, new: Node, old: Node) -> None:
        attributes = _missing_attributes(new, old)
        if old in self.old.stating and (target := self.old.languages[1]):
            attributes[self.old.target_key] = target
        remains = []
        end = max((each.end for each in _elements(new)), default=new.inner_start)
        groups = _children(new, *_GROUPS)
        free, by_name = set(groups), {_name_of(each): each for each in groups if _name_of(each)}
        for member in _children(old, *_UNITS, *_GROUPS):
            if member.local_name in _GROUPS:
                twin = by_name.get(_name_of(member)) or self._group_with_units_of(member, new)
                if twin and twin in free:
                    free.remove(twin)
                    self.partners[member] = twin
                    self._merge_container(twin, member)
                    continue
            if text := self._remains_of(member, self._ids_in_the_file_of(new)):
                remains.append((end, self.old.indent(member) + text))
        self._add(new, attributes, [*self._missing(_elements(old), new, new.inner_start), *remains])

    def _group_with_units_of(self, old: Node, parent: Node) -> Node | None:
        """Find the child of `parent` that holds the old group's units, as groups may lack names."""
        node = next(filter(None, map(self.partners.get, _units_in(old))), None)
        while node and self.parents.get(node) is not parent:
            node = self.parents.get(node)
        return node

    def _ids_in_the_file_of(self, node: Node) -> set[str]:
        while node not in self.ids and node in self.parents:
            node = self.parents[node]
        return self.ids.get(node, set())

    def _remains_of(self, old: Node, taken: set[str]) -> str:
        """Return an old unit's or group's XML, less the units that have a partner or no work."""
        edits, has_work = Edits(self.old.xml(old)), False
        for unit in [old] if old.local_name in _UNITS else _units_in(old):
            has_notes = bool(_children(unit, "note", "notes", "alt-trans", OTHER))
            is_kept = unit not in self.partners and (has_notes or _is_begun(unit))
            text = self._with_free_id(unit, taken) if is_kept else ""
            edits.replace(unit.start - old.start, unit.end - old.start, text)
            has_work |= is_kept
            self.job.obsolete += is_kept
        has_notes = old.local_name == "group" and bool(_children(old, "note", "notes"))
        return edits.applied() if has_work or has_notes else ""

    def _missing(self, olds: list[Node], parent: Node, position: int) -> Iterator[tuple[int, str]]:
        """Yield the notes and the like that `parent` lacks, each with the offset where it goes."""
        twins, content = self._twins(olds, parent), _children(parent, *_TEXTS, *_UNITS, *_GROUPS)
        ids = {each.get("id") for each in _children(parent, "note")} - {""}
        for old in olds:
            twin = twins.get(old) or self.partners.get(old)
            if twin and self.parents[twin] is parent:
                position = max(position, twin.end)
                if old.local_name in _WRAPPERS:
                    self._merge_container(twin, old)
            elif old.local_name not in _UNITS + _GROUPS:
                text, indent = self._with_free_id(old, ids), self.old.indent(old)
                # Version 2 has its notes just before the content.
                is_last = old.local_name == "notes" and content
                yield (content[0].start, text + indent) if is_last else (position, indent + text)

    def _twins(self, olds: list[Node], parent: Node) -> dict[Node, Node]:
        """Map each of `olds` to the child of `parent` that equals it or is a newer version."""

        def key(node: Node, xliff: XliffFile) -> tuple[str, ...]:
            if node.local_name in _REPEATABLE:
                return node.local_name, *(node.all_text().split() or xliff.xml(node).split())
            return node.local_name, node.get("purpose"), node.get("name")

        news = (each for each in _elements(parent) if each.local_name not in _UNITS + _GROUPS)
        by_key = {key(each, self.new): each for each in news}
        return {old: twin for old in olds if (twin := by_key.get(key(old, self.old)))}

    def _with_free_id(self, old: Node, taken: set[str]) -> str:
        """Return an old element's XML, with another id if its own is taken."""
        if (id := old.get("id")) not in taken:
            return self.old.xml(old)
        while id in taken or id in self.old_ids:
            id += "-earlier"
        tag = with_attributes(self.old.start_tag(old), {"id": id})
        return tag + self.old.text[old.inner_start : old.end]

    def _add(self, node: Node, attributes: dict[str, str], children: list[tuple[int, str]]) -> None:
        tag = with_attributes(self.new.start_tag(node), attributes)
        if children and tag.endswith("/>"):
            tag = f"{tag[:-2]}>{''.join(text for _, text in children)}</{node.name}>"
        else:
            for position, text in children:
                self.edits.replace(position, position, text)
        self.edits.replace(node.start, node.inner_start, tag)


def _missing_attributes(new: Node, old: Node) -> dict[str, str]:
    """Return the attributes that only `old` has, but not `translate`: the new file decides that."""
    return {
        key: old.get(key) for key in old.attributes if key not in (*new.attributes, "translate")
    }


def _source_of(unit: Node) -> str:
    """Return a unit's source words and codes, ignoring segments, line wrapping and annotations."""
    data = {e.get("id"): e.all_text() for e in unit.descendants() if e.local_name == "data"}
    parts = []
    for node in (each for source in _sides(unit, "source") for each in source.descendants()):
        if node.name == TEXT:
            parts.append(node.text)
        elif node.local_name not in _ANNOTATIONS:
            parts.append(
                f"\0{node.local_name} {node.get('id')}{data.get(node.get('dataRef'), '')}\0"
            )
    return " ".join("".join(parts).split())


def _target_of(unit: Node) -> list[str]:
    return " ".join(each.all_text() for each in _sides(unit, "target")).split()


def _sides(unit: Node, name: str) -> list[Node]:
    """Return a unit's sources or its targets. Version 2 has one in each segment."""
    holders = _children(unit, "segment", "ignorable") or [unit]
    return [side for each in holders for side in _children(each, name)]


def _is_begun(unit: Node) -> bool:
    return bool(unit.child("bin-target")) or any(map(is_translated, _segments(unit)))


def _is_finished(unit: Node) -> bool:
    return all(map(is_finished, _segments(unit)))


def _segments(unit: Node) -> list[Node]:
    return _children(unit, "segment") or [unit]


def _units_in(node: Node) -> Iterator[Node]:
    return (each for each in node.descendants() if each.local_name in _UNITS)


def _name_of(group: Node) -> str:
    return group.get("id") or group.get("original") or group.get("resname")


def _elements(node: Node) -> list[Node]:
    return [each for each in node.children if each.name != TEXT]


def _children(node: Node, *names: str) -> list[Node]:
    return [each for each in node.children if each.local_name in names]
