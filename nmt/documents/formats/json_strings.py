"""List the members of JSON, as i18next, vue-i18n, FormatJS, Flutter and browsers use it."""

import itertools
import json
import re
from collections.abc import Iterator

from nmt import limits
from nmt.documents.formats.keyed_members import KeyedFile, Member, line_before
from nmt.documents.inline_codes import Piece, written
from nmt.documents.translation_job import Job
from nmt.text.languages import is_known_language

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_COMMENT = r"(?<!:)//.*|/\*(?s:.*?)\*/"
_TOKEN = re.compile(rf"{_STRING}|[][{{}}]|[^][{{}}\s,:\"]++")
# Where each entry is an object with one of these, its other members are notes for translators.
_MESSAGES = ("message", "defaultMessage")
_NOTES = {"description", "placeholders", "id", "context", "comment", "meaning"}


def parse_json(text: str, job: Job) -> KeyedFile:
    def blanked(found: re.Match[str]) -> str:
        return found[0] if found[0].startswith('"') else re.sub(".", " ", found[0])

    plain = re.sub(f"{_STRING}|{_COMMENT}", blanked, text)
    try:
        root = json.loads(plain, parse_int=str)
    except json.JSONDecodeError as error:
        raise job.damaged(text, error.pos, f"this is not JSON ({error.msg})") from None
    except RecursionError:
        raise _too_deep(text, 0, job) from None
    members = list(_members(plain, job))
    entries = list(root.values()) if isinstance(root, dict) else [root]
    has_notes = all(map(_is_a_message, entries))
    for member in members:
        is_note = has_notes and member.key[1:] and member.key[1] not in _MESSAGES
        member.is_prose &= not (is_note or member.key[0].startswith(("@", "$")))
    named = (each for each in members if each.key in (("@@locale",), ("locale",), ("lang",)))
    language = (each for each in named if is_known_language(written(each.pieces)))
    return KeyedFile(text, members, _COMMENT, next(language, None))


def _is_a_message(entry: object) -> bool:
    return isinstance(entry, dict) and any(entry.keys() - _NOTES == {name} for name in _MESSAGES)


def _too_deep(text: str, offset: int, job: Job) -> Exception:
    return job.damaged(text, offset, f"the JSON is nested over {limits.DOCUMENT_DEPTH} deep")


def _members(text: str, job: Job) -> Iterator[Member]:
    """Yield the members of valid JSON."""
    groups: list[tuple[Member, Iterator[int] | None]] = []  # An array counts its items.
    name: re.Match[str] | None = None
    for token in _TOKEN.finditer(text):
        parent, indices = groups[-1] if groups else (None, None)
        if token[0] in ("]", "}"):
            groups.pop()[0].end = token.end()
            continue
        if parent and not (indices or name):
            name = token
            continue
        own = str(next(indices)) if indices else json.loads(name[0]) if name else ""
        key, start, name = (*parent.key, own) if parent else (), (name or token).start(), None
        indent = line_before(text, start)
        separator = ", " if indent.strip() else f",\n{indent}"
        member = Member(key, start, token.end(), token.span(), separator, spelt=_spelt)
        member.is_group, member.is_prose = token[0] in ("[", "{"), token[0].startswith('"')
        if member.is_group:
            groups.append((member, itertools.count() if token[0] == "[" else None))
        elif token[0] != "null":
            member.pieces = [json.loads(token[0]) if member.is_prose else token[0]]
        if len(groups) > limits.DOCUMENT_DEPTH:
            raise _too_deep(text, start, job)
        if parent:
            yield member


def _spelt(pieces: list[Piece]) -> str:
    text = json.dumps(written(pieces), ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # JSON may hold half a character.
