"""Merge a file of strings by key with its existing translation.

The result has the source's keys in their order. It keeps people's translations, and the keys and
comments that they added. The last run's notes say which values are nmt's own drafts, and which
source each value was translated from.
"""

import bisect
import re
from collections.abc import Iterator
from typing import NamedTuple

from nmt.documents.formats.keyed_members import Key, KeyedFile, Member, Parser, line_before
from nmt.documents.inline_codes import Piece, Unit, has_letters, written
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import CannotMergeError, Job
from nmt.errors import NmtError
from nmt.storage.files import content_hash

_FEWEST_WORDS = 3  # A shorter translation may rightly be the same as its source, as a name is.
_MOST_OUTDATED = 5


class _Note(NamedTuple):
    """A note holds hashes that describe one key after a run."""

    source: str
    draft: str  # This is empty if the value is somebody's work.
    outdated: list[str]  # These values were translations of earlier sources.


class Merger:
    def __init__(self, new: KeyedFile, old: KeyedFile | None, edits: Edits, job: Job) -> None:
        self.new, self.old, self.edits, self.job = new, old or KeyedFile("", [], "(?!)"), edits, job
        self.by_key = {each.key: each for each in new.members}
        self.theirs = {each.key: each for each in self.old.values if self._is_work(each)}
        self._kept: dict[Key, Member] = {}
        sources = {each.key: _hash(each.pieces) for each in new.values}
        # Somebody may have started the translation as a copy of the source.
        copies = [
            each for each in self.theirs.values() if sources.get(each.key) == _hash(each.pieces)
        ]
        has_only_copies = len(copies) == len(self.theirs)
        for each in copies:
            is_long = len(written(each.pieces).split()) >= _FEWEST_WORDS
            if (is_long or has_only_copies) and not self._noted(each.key).source:
                del self.theirs[each.key]
        # A translation follows its source to a new key, as when a list gains an item.
        arrived = {text for key, text in sources.items() if self._noted(key).source != text}
        self.moved: dict[str, Member] = {}
        for key in list(self.theirs):
            if (source := self._noted(key).source) in arrived and source != sources.get(key):
                self.moved[source] = self.theirs.pop(key)
        self._keep_comments(self._keep_added_keys())
        if new.root and self.old.root:
            names = self.old.root.values.keys() - new.root.values.keys()
            own = (
                f' {n}="{self.old.root.get(n)}"' for n in sorted(names) if n.startswith("xmlns:")
            )
            edits.replace(new.root.inner_start - 1, new.root.inner_start - 1, "".join(own))

    def keeps(self, member: Member, unit: Unit) -> bool:
        """Write somebody's translation of the member, if there is one of its present source."""
        source, old, noted = (
            _hash(list(unit.pieces)),
            self.theirs.get(member.key),
            self._noted(member.key),
        )
        outdated = noted.outdated
        if noted.source not in ("", source):
            self.job.displaced += [member.place] if old else []
            outdated = [_hash(old.pieces) if old else noted.draft, *outdated][:_MOST_OUTDATED]
            old = None
        old = old or self.moved.get(source)
        draft = "" if old else _hash(member.pieces)
        outdated = [each for each in outdated if not old or each != _hash(old.pieces)]
        self.job.notes[_name(member.key)] = [source, draft, *outdated]
        if not old:
            return False
        text = self.old.text[slice(*old.value)]
        is_plain = (
            not re.search(r"\n|^[^\"'].*[,\[\]{}]", text) and member.value[0] < member.value[1]
        )
        if self.new.root and old.key == member.key:
            self.edits.replace(member.start, member.end, self.old.text[old.start : old.end])
        else:
            self.edits.replace(*member.value, text if is_plain else member.spelt(old.pieces))
        self._kept[member.key] = old
        self.job.kept += member.is_prose and has_letters(text)
        return True

    def spelt(self, member: Member, pieces: list[Piece]) -> str:
        """Return a draft in the file's syntax, and note that it is nmt's own."""
        self.job.notes[_name(member.key)][1] = _hash(pieces)
        return member.spelt(pieces)

    def check(self, parse: Parser) -> None:
        """Check that each kept value reads in its new place as it did in its old one."""
        assert self.job.existing
        name = self.job.existing.name
        try:
            found = {each.key: each for each in parse(self.edits.applied(), self.job).values}
        except NmtError:
            raise CannotMergeError(
                f"{name} has syntax that does not fit among the source's keys, such as an anchor "
                "of its own. Write its values out in full."
            ) from None
        for key, old in self._kept.items():
            if key not in found or _hash(found[key].pieces) != _hash(old.pieces):
                raise CannotMergeError(f"{name}, {old.place}: the value must be a plain string.")

    def _noted(self, key: Key) -> _Note:
        source, draft, *outdated = self.job.earlier_notes.get(_name(key)) or ["", ""]
        return _Note(source, draft, outdated)

    def _is_work(self, old: Member) -> bool:
        noted = self._noted(old.key)
        if _hash(old.pieces) in noted.outdated and _hash(old.pieces) != noted.draft:
            self.job.displaced.append(old.place)  # An older copy of the output has come back.
            return False
        return bool(written(old.pieces).strip()) and noted.draft != _hash(old.pieces)

    def _keep_added_keys(self) -> list[Member]:
        """Put each member that the source lacks after its group's last one, if it holds work."""
        with_work = {key[:length] for key in self.theirs for length in range(1, len(key) + 1)}
        last, kept = {each.key[:-1]: each for each in self.new.members}, []
        for old in (each for each in self.old.members if each.key in with_work):
            twin, parent = self.by_key.get(old.key), old.key[:-1]
            if twin or (parent and parent not in self.by_key):
                if twin and twin.is_group != old.is_group:
                    self.job.displaced.append(old.place)
            elif sibling := last.get(parent):
                text = self.old.text[old.start : old.end]
                indents = (_indent(file, m) for file, m in ((self.old, old), (self.new, sibling)))
                text = text.replace(*(f"\n{indent}" for indent in indents))  # type: ignore[arg-type]
                self.edits.replace(sibling.end, sibling.end, sibling.separator + text)
                self.job.obsolete += 1
                kept.append(old)
            else:
                self.job.displaced.append(old.place)
        return kept

    def _keep_comments(self, kept: list[Member]) -> None:
        """Put each comment that only the existing output has above the member that it is about."""
        ours = {_name(("#", each[0])) for each in _comments_in(self.new)}
        self.job.notes |= {name: [] for name in ours}
        for comment in _comments_in(self.old):
            name, start = _name(("#", comment[0])), comment.start()
            is_kept = any(each.start < start < each.end for each in kept)
            if name in ours or name in self.job.earlier_notes or is_kept:
                continue
            line_start = start - len(line_before(self.old.text, start))
            index = bisect.bisect_left(self.old.members, line_start, key=lambda each: each.start)
            about = (self.by_key.get(each.key) for each in self.old.members[index : index + 1])
            if (member := next(about, None)) and _starts_its_line(self.new, member):
                position = member.start - len(line_before(self.new.text, member.start))
                indent = _indent(self.new, member)
                self.edits.replace(position, position, f"{indent}{comment[0]}\n")
            else:
                self.job.displaced.append(f"line {self.old.text.count(chr(10), 0, start) + 1}")


def _comments_in(file: KeyedFile) -> Iterator[re.Match[str]]:
    pattern, position = re.compile(file.comment), 0
    for member in (each for each in file.members if not each.is_group):
        yield from pattern.finditer(file.text, position, member.start)
        position = member.end
    yield from pattern.finditer(file.text, position)


def _indent(file: KeyedFile, member: Member) -> str:
    line = line_before(file.text, member.start)
    return line.removesuffix(line.lstrip())


def _starts_its_line(file: KeyedFile, member: Member) -> bool:
    return not line_before(file.text, member.start).strip(" \t-")


def _name(key: Key) -> str:
    return content_hash(key)


def _hash(pieces: list[Piece]) -> str:
    return content_hash("".join(written(pieces).split()))
