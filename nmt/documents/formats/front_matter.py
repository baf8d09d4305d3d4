"""Translate front matter: the YAML or TOML with which a static site's page begins."""

import functools
import json
import re
import tomllib
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from nmt.documents.inline_codes import Piece, Unit, has_letters, looks_like_prose, written
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job
from nmt.text.languages import is_known_language, short_code

_BLOCK = re.compile(r"(?m)(---|\+\+\+)[ \t]*\n((?:.*\n)*?)(?:\1|\.\.\.)[ \t]*$")
_FIRST_KEY = re.compile(r"(?:\s|#.*+)*+[a-z_][\w-]*[ \t]*[:=]")
_TOML_STRING = re.compile(
    r'''(?m)^[ \t]*([\w.-]+)[ \t]*=[ \t]*
    ("""(?:[^\\]|\\[\s\S])*?""" | \'{3}[\s\S]*?\'{3} | "(?:[^"\\\n]|\\.)*" | '[^'\n]*')''',
    re.VERBOSE,
)
_WITH_PROSE = ("title", "subtitle", "description", "summary", "excerpt", "abstract")
_WITH_LANGUAGE = ("lang", "language", "locale")


class _Value(NamedTuple):
    key: str  # A nested value has an empty key, since only the site knows what it means.
    text: str
    start: int
    end: int


class FrontMatter:
    """This class reads front matter. `end` is 0 if there is none, as for prose between rules."""

    def __init__(self, edits: Edits, may_be_rules: bool) -> None:
        self.edits, self.end, self.values, self.is_damaged = edits, 0, list[_Value](), False
        if not (block := _BLOCK.match(edits.text)):
            return
        has_a_key = bool(_FIRST_KEY.match(block[2]))
        try:
            if block[1] == "+++":
                is_table = bool(tomllib.loads(block[2]))
                self.values = list(_in_toml(block))
            else:
                root = yaml.compose(block[2], yaml.SafeLoader)
                # "Note: ..." after a rule and an empty line is a sentence, though it is YAML too.
                is_table = isinstance(root, yaml.MappingNode) and (has_a_key or block[2][0] != "\n")
                self.values = list(_in_yaml(root, block)) if root and is_table else []
        except (yaml.YAMLError, tomllib.TOMLDecodeError, RecursionError):
            is_table = self.is_damaged = has_a_key
        self.end = block.end() if is_table or not may_be_rules else 0

    @property
    def language(self) -> str | None:
        return next((each.text for each in self.values if _is_language(each)), None)

    def add(self, job: Job) -> None:
        """Add the edits for the front matter. The job's model must already be chosen."""
        edits, target = self.edits, job.model().languages[1]
        if self.is_damaged:
            job.leave("line 1", "the front matter cannot be parsed")
        for value in self.values:
            place = edits.place(value.start)
            write = functools.partial(_spelt, edits.text[value.start : value.end])
            if _is_language(value) and target:
                edits.replace(value.start, value.end, write([short_code(target)]))
            elif value.key in _WITH_PROSE and has_letters(value.text):
                edits.translate(value.start, value.end, Unit([value.text], place), write)
            elif looks_like_prose(value.text):
                job.leave(place, "only titles and descriptions are translated in front matter")


def _is_language(value: _Value) -> bool:
    return value.key in _WITH_LANGUAGE and is_known_language(value.text)


def _in_yaml(root: yaml.Node, block: re.Match[str]) -> Iterator[_Value]:
    waiting = [(str(key.value).lower(), node) for key, node in reversed(root.value)]
    seen = set()  # An alias leads to a node that has come before.
    while waiting:
        key, node = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, yaml.MappingNode):
            waiting += [("", each) for _, each in reversed(node.value)]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [("", each) for each in reversed(node.value)]
        elif node.tag.endswith(":str"):
            source = block[2][node.start_mark.index : node.end_mark.index].rstrip()
            properties = re.match(r"(?:[&!]\S*\s+)*", source)  # The value's anchor and tag stay.
            assert properties
            start = block.start(2) + node.start_mark.index
            yield _Value(key, node.value, start + properties.end(), start + len(source))


def _in_toml(block: re.Match[str]) -> Iterator[_Value]:
    for found in _TOML_STRING.finditer(block.string, *block.span(2)):
        yield _Value(found[1].lower(), tomllib.loads(f"text = {found[2]}")["text"], *found.span(2))


def _spelt(original: str, pieces: list[Piece]) -> str:
    """Write a value plainly if that is safe, or else as a JSON string, which YAML and TOML read."""
    text = written(pieces)
    try:
        is_plain = original[0] not in "\"'" and "\n" not in text and yaml.safe_load(text) == text
    except (yaml.YAMLError, ValueError):
        is_plain = False
    return text if is_plain else json.dumps(text, ensure_ascii=False)
