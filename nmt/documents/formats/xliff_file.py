"""Read an XLIFF file's languages, and how far each segment has been translated."""

from collections.abc import Iterator
from typing import TypeVar

from nmt.documents.markup_tree import OTHER, TEXT, Node, parse_xml
from nmt.documents.translation_job import Job
from nmt.errors import NmtError
from nmt.text.directions import Languages

Default = TypeVar("Default")

_NOT_BEGUN = ("new", "needs-translation", "initial")


class XliffFile:
    def __init__(self, text: str, job: Job) -> None:
        self.text, self.root = text, (root := parse_xml(text, job.name))
        self._damaged = job.damaged
        if root.local_name != "xliff":
            raise job.damaged(text, root.start, f"<{root.name}> is not the start of XLIFF")
        self.is_version_2 = root.get("version").startswith("2")
        self.files = [each for each in root.children if each.local_name == "file"]
        # These are the elements that state the languages, and the attributes that hold them.
        self.stating, source_key, self.target_key = (
            ([root], "srcLang", "trgLang")
            if self.is_version_2
            else (self.files, "source-language", "target-language")
        )
        stated = dict.fromkeys((e.get(source_key), e.get(self.target_key)) for e in self.stating)
        sources, targets = (set(filter(None, side)) for side in zip(("", ""), *stated, strict=True))
        if len(sources) > 1 or len(targets) > 1:
            pairs = " and ".join(f"{source} to {target or '?'}" for source, target in stated)
            raise NmtError(f"{job.name} translates {pairs}. Export each pair as a file of its own.")
        self.is_monolingual = bool(sources & targets)
        self.languages: Languages = min(sources, default=None), min(targets - sources, default=None)

        self.protected: set[Node] = set()  # These pieces of text must not be translated.
        self.to_translate = list(self._wanted(root, True))

    def _wanted(self, parent: Node, is_wanted: bool) -> Iterator[Node]:
        spans: dict[str, bool] = {}  # An <sm> holds until its <em>, even in a later segment.
        for node in parent.children:
            wanted = _says_translate(node, is_wanted)
            if node.local_name not in ("segment", "ignorable", "trans-unit"):
                yield from self._wanted(node, wanted)
            elif node.child("source"):
                has_any = self._protect(source_to_translate(node), wanted, spans)
                if (wanted or has_any) and node.local_name != "ignorable":
                    yield node
            elif wanted:
                raise self._damaged(self.text, node.start, f"<{node.name}> has no <source>")

    def _protect(self, parent: Node, is_wanted: bool, spans: dict[str, bool]) -> bool:
        """Collect the protected text, and tell whether any other is left."""
        has_any = False
        for node in parent.children:
            wanted = next(reversed(spans.values()), is_wanted)
            if node.local_name == "sm" and node.get("translate"):
                spans[node.get("id")] = _says_translate(node, wanted)
            elif node.local_name == "em":
                spans.pop(node.get("startRef"), None)
            elif node.name == TEXT and not wanted:
                self.protected.add(node)
            elif node.name == TEXT:
                has_any |= bool(node.text.strip())
            else:
                says = _says_translate(node, None)
                has_any |= self._protect(
                    node, *((is_wanted, spans) if says is None else (says, {}))
                )
        return has_any

    def xml(self, node: Node) -> str:
        return self.text[node.start : node.end]

    def start_tag(self, node: Node) -> str:
        return self.text[node.start : node.inner_start]

    def indent(self, node: Node) -> str:
        """Return the white space before a node."""
        before = self.text[max(0, node.start - 200) : node.start]
        return before[len(before.rstrip()) :]


def _says_translate(node: Node, inherited: Default) -> bool | Default:
    if node.get("mtype") == "protected":
        return False
    return {"yes": True, "no": False}.get(node.get("translate"), inherited)


def source_to_translate(segment: Node) -> Node:
    """Return a segment's source. Version 1 may have a second one, which marks the sentences."""
    source = segment.child("seg-source") or segment.child("source")
    assert source
    return source


def state_of(segment: Node) -> str:
    """Return the state, which version 2 has on the <segment> and version 1 on the <target>."""
    holder = segment if segment.local_name == "segment" else segment.child("target")
    return holder.get("state") if holder else ""


def is_translated(segment: Node, parts: tuple[Node, Node] | None = None) -> bool:
    """Tell whether a segment is translated, or only `parts`: one sentence's source and target."""
    source, target = parts or (segment.child("source"), segment.child("target"))
    if not (source and target and has_content(target)):
        return False
    # Many tools start a target as a copy of its source.
    state = state_of(segment) or ("initial" if segment.local_name == "segment" else "")
    return not (is_copy(source, target) and state in _NOT_BEGUN and not segment.get("subState"))


def is_finished(segment: Node) -> bool:
    """Tell whether each sentence of a segment is translated, and the segment is not a draft."""
    state, parts = state_of(segment), marked_parts(segment.child("target")).values()
    is_draft = state in _NOT_BEGUN or state.startswith("needs-")
    return is_translated(segment) and all(map(has_content, parts)) and not is_draft


def marked_parts(node: Node | None) -> dict[str, Node]:
    """Return the sentences that version 1 may mark within a source or a target, by their ids."""
    marks = node.descendants() if node else ()
    return {each.get("mid"): each for each in marks if each.get("mtype") == "seg"}


def is_copy(source: Node, target: Node) -> bool:
    return target.all_text().split() == source.all_text().split()


def has_content(node: Node) -> bool:
    empty = (TEXT, OTHER, "mrk")
    return any(each.text.strip() or each.local_name not in empty for each in node.descendants())
