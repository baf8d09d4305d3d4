"""Merge a file of strings by key with its existing translation.

The result has the source's keys in their order. It keeps people's translations, and the keys and
comments that they added. The last run's notes say which values are nmt's own drafts, and which
source each value was translated from.
"""

import bisect
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nmt.documents.formats.keyed_members import Key, KeyedFile, Member, Parser, line_before
from nmt.documents.inline_codes import Piece, Unit, has_letters, written
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import CannotMergeError, Job
from nmt.errors import NmtError
from nmt.storage.files import content_hash

_FEWEST_WORDS = 3  # A shorter translation may rightly be the same as its source, as a name is.
_MOST_OUTDATED = 5


class _Outdated(NamedTuple):
    """A value translated an earlier source. These are the hashes of the two."""

    source: str
    value: str
    maker: str  # This is "nmt" or "person".


class _Note(NamedTuple):
    """A note holds hashes that describe one key after a run."""

    source: str
    draft: str  # This is empty if the value is somebody's work.
    outdated: list[_Outdated]
    arrived: int  # These number the runs that first saw the key, and its present source.
    changed: int


class Merger:
    def __init__(self, new: KeyedFile, old: KeyedFile | None, edits: Edits, job: Job) -> None:
        self.new, self.old, self.edits, self.job = new, old or KeyedFile("", [], "(?!)"), edits, job
        self.by_key = {each.key: each for each in new.members}
        self._kept: dict[Key, Member] = {}
        sources = {each.key: _hash(each.pieces) for each in new.values}
        # These values have come back, as they do with an older copy or with another branch.
        self._returned = {
            each.key: outdated
            for each in self.old.values
            for outdated in self._noted(each.key).outdated
            if self._noted(each.key).draft != outdated.value == _value_hash(each.pieces)
        }
        self.theirs = {each.key: each for each in self.old.values if self._is_work(each)}
        self._run = 1 + max((self._noted(key).changed for key in sources), default=0)
        missed = self._first_missed_run(sources)
        self._is_older_copy = missed < self._run or any(
            each.maker == "nmt" for each in self._returned.values()
        )
        for key, each in self.theirs.items():  # Such a copy's corrections are of its own sources.
            if (noted := self._noted(key)).draft and noted.outdated and noted.changed >= missed:
                value = _Outdated(noted.outdated[0].source, _value_hash(each.pieces), "person")
                self._returned.setdefault(key, value)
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
            source = (self._returned.get(key) or self._noted(key)).source
            if source in arrived and source != sources.get(key):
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
        source, noted = _hash(list(unit.pieces)), self._noted(member.key)
        old, returned = self.theirs.get(member.key), self._returned.get(member.key)
        outdated, fits = list(noted.outdated), True
        if noted.source not in ("", source):
            is_theirs = old and not returned
            value = _value_hash(old.pieces) if old and is_theirs else noted.draft
            outdated.insert(0, _Outdated(noted.source, value, "person" if is_theirs else "nmt"))
            fits = False
        if returned:  # Somebody who puts back one displaced translation wants it.
            fits = returned.source == source or (fits and not self._is_older_copy)
            outdated = [each for each in outdated if not (fits and each == returned)]
            if fits and returned.source != source:
                self.job.restored.append(member.place)
        if not fits and (old or returned):
            self.job.displaced.append(member.place)
        old = (old if fits else None) or self.moved.get(source)
        draft = "" if old else _value_hash(member.pieces)
        arrived = noted.arrived if noted.source else self._run
        changed = noted.changed if noted.source == source else self._run
        self.job.notes[_name(member.key)] = [
            source,
            draft,
            f"{arrived}:{changed}",
            *map(" ".join, outdated[:_MOST_OUTDATED]),
        ]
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
        self.job.notes[_name(member.key)][1] = _value_hash(pieces)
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
        source, draft, *rest = self.job.earlier_notes.get(_name(key)) or ["", ""]
        outdated = [_Outdated(*each.split(" ")) for each in rest if " " in each]
        runs = next((each for each in rest if ":" in each), "0:0")
        return _Note(source, draft, outdated, *map(int, runs.split(":")))

    def _first_missed_run(self, keys: Iterable[Key]) -> int:
        """Return the first run from which the file has no new key, or else the present run."""
        present = (self._noted(each.key).arrived for each in self.old.values)
        newest = max(present, default=self._run)
        runs = (self._noted(key).arrived for key in keys)
        return min((run for run in runs if run > newest), default=self._run)

    def _is_work(self, old: Member) -> bool:
        returned, draft = self._returned.get(old.key), self._noted(old.key).draft
        # The first histories have the hash of a draft without its spaces.
        is_latest = draft in (_value_hash(old.pieces), _hash(old.pieces))
        is_a_draft = returned.maker == "nmt" if returned else is_latest
        return bool(written(old.pieces).strip()) and not is_a_draft

    def _keep_added_keys(self) -> list[Member]:
        """Put each member that the source lacks after its group's last one, if it holds work."""
        with_work = _with_their_groups(self.theirs)
        had_a_source = _with_their_groups(key for key in self.theirs if self._noted(key).source)
        last, kept = {each.key[:-1]: each for each in self.new.members}, []
        for old in (each for each in self.old.members if each.key in with_work):
            twin, parent = self.by_key.get(old.key), old.key[:-1]
            if twin or (parent and parent not in self.by_key):
                if twin and twin.is_group != old.is_group:
                    self.job.displaced.append(old.place)
            elif (
                old.key[-1].isdigit() and (*parent, "0") in self.by_key and old.key in had_a_source
            ):
                self.job.displaced.append(old.place)  # An app would show a list's deleted item.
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


def _with_their_groups(keys: Iterable[Key]) -> set[Key]:
    return {key[:length] for key in keys for length in range(1, len(key) + 1)}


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


def _value_hash(pieces: list[Piece]) -> str:
    """Hash a translation. Its spaces count, since people join words and add no-break spaces."""
    return content_hash("value", re.sub(" +", " ", written(pieces)).strip(" \n"))
