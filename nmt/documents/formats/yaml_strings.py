"""List the members of YAML, as Rails, Symfony and static sites use it for their strings."""

import functools
import json
import re
from collections.abc import Iterator

import yaml

from nmt import limits
from nmt.documents.formats.keyed_members import Key, KeyedFile, Member, line_before
from nmt.documents.inline_codes import Piece, written
from nmt.documents.translation_job import Job
from nmt.text.languages import is_known_language

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LOCALE = re.compile(r"[a-z]{2}(?:[-_][A-Za-z]{2,4})*")
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")  # A value's anchor and its tag stay.
_STRING = "tag:yaml.org,2002:str"
# Rails reads these as code, though they stand among its strings.
_RAILS_SETTING = re.compile(r"[\w-]+\.(date\.order\.\d|number\..*\.round_mode)")
_RESOLVER = yaml.resolver.Resolver()


def parse_yaml(text: str, job: Job) -> KeyedFile:
    try:
        members = yaml_members(text)
        if "*" in text:  # This checks that each alias has its anchor.
            list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        offset = error.problem_mark.index if error.problem_mark else 0
        raise job.damaged(text, offset, f"this is not YAML ({error.problem})") from None
    except yaml.YAMLError as error:
        raise job.damaged(text, getattr(error, "position", 0), "this is not YAML") from None
    roots = [each for each in members if not each.key[1:]]
    name = roots[0].key[0] if len(roots) == 1 and roots[0].is_group else ""
    is_locale = _LOCALE.fullmatch(name) or job.name.rpartition(".")[0].endswith(name)
    if not (name and is_locale and is_known_language(name)):
        return KeyedFile(text, members, r"(?<!\S)#.*")
    # Rails has all strings under the name of their language, which is no part of their keys.
    for member in members:
        member.key = member.key[1:]
    start, end = roots[0].start, text.index(":", roots[0].start)
    spelt = functools.partial(spelt_in_yaml, text[start:end])
    language = Member((), start, end, (start, end), "", [name], spelt=spelt)
    return KeyedFile(text, members[1:], r"(?<!\S)#.*", language)


def yaml_members(text: str) -> list[Member]:
    """Return the members of each document in the text. It raises `yaml.YAMLError`."""
    events, members = yaml.parse(text, _Loader), list[Member]()
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            _add_members(event, (), events, text, members)
    return members


def _add_members(
    group: yaml.CollectionStartEvent,
    path: Key,
    events: Iterator[yaml.Event],
    text: str,
    members: list[Member],
) -> int:
    """Add all that a mapping or a sequence holds, and return the offset at which it ends."""
    if len(path) > limits.DOCUMENT_DEPTH:
        problem = f"it is nested over {limits.DOCUMENT_DEPTH} deep"
        raise yaml.MarkedYAMLError(None, None, problem, group.start_mark)  # type: ignore[arg-type]
    is_mapping, end = isinstance(group, yaml.MappingStartEvent), _span(group, text)[1]
    for index, first in enumerate(events):
        if isinstance(first, yaml.CollectionEndEvent):
            return _span(first, text)[1] if group.flow_style else end
        if is_mapping and isinstance(first, yaml.CollectionStartEvent):  # The key is a group.
            _add_members(first, path, events, text, [])
        name = getattr(first, "value", "?") if is_mapping else str(index)
        value = next(events) if is_mapping else first
        start, (value_start, end) = _span(first, text)[0], _span(value, text)
        # In "- - a", only the last hyphen belongs to the item.
        indent = re.sub(r"\S" if is_mapping else r"\S(?=.*\S)", " ", line_before(text, start))
        separator = ", " if group.flow_style else f"\n{indent}"
        member = Member((*path, name), start, end, (value_start, end), separator)
        members.append(member)
        if isinstance(value, yaml.CollectionStartEvent):
            member.is_group = True
            member.end = end = _add_members(value, member.key, events, text, members)
        elif isinstance(value, yaml.ScalarEvent):
            _read_scalar(member, value, text, bool(group.flow_style))
        else:
            member.pieces = [text[value_start:end]]  # An alias leads to a value that came before.
    return end


def _span(event: yaml.Event, text: str) -> tuple[int, int]:
    assert event.start_mark and event.end_mark
    start = event.start_mark.index
    return start, start + len(text[start : event.end_mark.index].rstrip())


def _read_scalar(member: Member, scalar: yaml.ScalarEvent, text: str, is_in_flow: bool) -> None:
    properties = _PROPERTIES.match(text, *member.value)
    assert properties
    member.value, member.pieces = (properties.end(), member.end), [scalar.value]
    tag = scalar.tag or _RESOLVER.resolve(yaml.ScalarNode, scalar.value, scalar.implicit)
    member.is_prose = tag in (_STRING, "!") and not _RAILS_SETTING.fullmatch(".".join(member.key))
    member.pieces = [] if tag.endswith(":null") else member.pieces
    original = text[slice(*member.value)]
    member.spelt = functools.partial(spelt_in_yaml, original, is_in_flow=is_in_flow)


def spelt_in_yaml(original: str, pieces: list[Piece], is_in_flow: bool = False) -> str:
    """Write a value in the original's style if that is safe, or else as JSON and TOML would."""
    text = written(pieces)
    own, test = text, f"[{text}]" if is_in_flow else f"- {text}"
    if block := re.match(r"([|>][-+]?(?: +#.*)?)\n+( +)", original):
        lines = (
            text.rstrip("\n") if block[1][0] == "|" else re.sub("\n+", "\\g<0>\n", text.rstrip())
        )
        own = block[1] + re.sub(r"\n(?=.)", f"\n{block[2]}", f"\n{lines}")
        test = f"- {own}\n"
    elif original.startswith("'"):
        own = "'{}'".format(text.replace("'", "''"))
        test = f"- {own}"
    try:
        is_safe = not original.startswith('"') and yaml.load(test, _Loader) == [text]
    except (yaml.YAMLError, ValueError):
        is_safe = False
    own = own if is_safe and (block or "\n" not in own) else json.dumps(text, ensure_ascii=False)
    return own if original else f" {own}"  # An empty value starts right after its colon.
