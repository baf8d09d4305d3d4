"""Read an XLIFF file's languages, and how far each segment has been translated."""

from collections.abc import Iterator

from nmt.documents.markup_tree import OTHER, TEXT, Node, parse_xml
from nmt.documents.translation_job import Job
from nmt.errors import NmtError
from nmt.text.directions import Languages

_NOT_BEGUN = ("new", "needs-translation", "initial")


class XliffFile:
    def __init__(self, text: str, job: Job) -> None:
        self.text, self.root = text, (root := parse_xml(text, job.name))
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

        self.to_translate = list(self._wanted(root, True))
        for node in self.to_translate:
            if not node.child("source"):
                raise job.damaged(text, node.start, f"<{node.name}> has no <source>")

    def _wanted(self, parent: Node, is_wanted: bool) -> Iterator[Node]:
        for node in parent.children:
            wanted = {"yes": True, "no": False}.get(node.get("translate"), is_wanted)
            if node.local_name != ("segment" if self.is_version_2 else "trans-unit"):
                yield from self._wanted(node, wanted)
            elif wanted:
                yield node

    def xml(self, node: Node) -> str:
        return self.text[node.start : node.end]

    def start_tag(self, node: Node) -> str:
        return self.text[node.start : node.inner_start]

    def indent(self, node: Node) -> str:
        """Return the white space before a node."""
        before = self.text[max(0, node.start - 200) : node.start]
        return before[len(before.rstrip()) :]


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
