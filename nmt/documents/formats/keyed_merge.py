"""Merge a file of strings by key with its existing translation.

The result has the source's keys in their order. It keeps people's translations, and the keys and
comments that they added. The last run's notes say which values are nmt's own drafts, and which
source each value was translated from.
"""

import bisect
import re
from collections.abc import Iterator

from nmt.documents.formats.keyed_members import Key, KeyedFile, Member, line_before
from nmt.documents.inline_codes import Piece, Unit, has_letters, written
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job
from nmt.storage.files import content_hash

_FEWEST_WORDS = 3  # A shorter translation may rightly be the same as its source, as a name is.


class Merger:
    def __init__(self, new: KeyedFile, old: KeyedFile | None, edits: Edits, job: Job) -> None:
        self.new, self.old, self.edits, self.job = new, old or KeyedFile("", [], "(?!)"), edits, job
        self.by_key = {each.key: each for each in new.members}
        self.theirs = {each.key: each for each in self.old.values if self._is_work(each)}
        sources = {each.key: _hash(each.pieces) for each in new.values}
        # Somebody may have started the translation as a copy of the source.
        copies = [
            each for each in self.theirs.values() if sources.get(each.key) == _hash(each.pieces)
        ]
        has_only_copies = len(copies) == len(self.theirs)
        for each in copies:
            is_long = len(written(each.pieces).split()) >= _FEWEST_WORDS
            if (is_long or has_only_copies) and not self._noted(each.key)[0]:
                del self.theirs[each.key]
        # A translation follows its source to a new key, as when a list gains an item.
        self.moved = {
            self._noted(key)[0]: each
            for key, each in self.theirs.items()
            if self._noted(key)[0] not in ("", sources.get(key)) and key[-1].isdecimal()
        }
        self._keep_comments(self._keep_added_keys())

    def keeps(self, member: Member, unit: Unit) -> bool:
        """Write somebody's translation of the member, if there is one of its present source."""
        source, old = _hash(list(unit.pieces)), self.theirs.get(member.key)
        self.job.notes[_name(member.key)] = f"{source} {_hash(member.pieces)}"
        if old and (earlier := self._noted(member.key)[0]) not in ("", source):
            if earlier not in self.moved or earlier not in map(_source_of, self._siblings(member)):
                self.job.displaced.append(member.place)
            old = None
        if not (old := old or self.moved.get(source)):
            return False
        text = self.old.text[slice(*old.value)]
        self.edits.replace(*member.value, member.spelt(old.pieces) if "\n" in text else text)
        self.job.notes[_name(member.key)] = f"{source} -"
        self.job.kept += member.is_prose and has_letters(text)
        return True

    def spelt(self, member: Member, pieces: list[Piece]) -> str:
        """Return a draft in the file's syntax, and note that it is nmt's own."""
        name = _name(member.key)
        self.job.notes[name] = f"{self.job.notes[name].split()[0]} {_hash(pieces)}"
        return member.spelt(pieces)

    def _siblings(self, member: Member) -> Iterator[Member]:
        return (each for each in self.new.members if each.key[:-1] == member.key[:-1])

    def _noted(self, key: Key) -> list[str]:
        """Return the hashes of the key's source and of nmt's draft, as of the last run."""
        return self.job.earlier_notes.get(_name(key), " ").split(" ")

    def _is_work(self, old: Member) -> bool:
        return bool(written(old.pieces).strip()) and self._noted(old.key)[1] != _hash(old.pieces)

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
        self.job.notes |= dict.fromkeys(ours, "")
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


def _source_of(member: Member) -> str:
    return _hash(member.pieces)


def _name(key: Key) -> str:
    return content_hash(key)


def _hash(pieces: list[Piece]) -> str:
    return content_hash("".join(written(pieces).split()))
