"""Translate front matter: the YAML or TOML with which a static site's page begins."""

import functools
import re
import tomllib
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from nmt.documents.formats.keyed_members import Member
from nmt.documents.formats.yaml_strings import spelt_in_yaml, yaml_members
from nmt.documents.inline_codes import Unit, has_letters, looks_like_prose, written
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
                self.values = (
                    list(_in_yaml(yaml_members(block[2]), block.start(2))) if is_table else []
                )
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
            write = functools.partial(spelt_in_yaml, edits.text[value.start : value.end])
            if _is_language(value) and target:
                edits.replace(value.start, value.end, write([short_code(target)]))
            elif value.key in _WITH_PROSE and has_letters(value.text):
                edits.translate(value.start, value.end, Unit([value.text], place), write)
            elif looks_like_prose(value.text):
                job.leave(place, "only titles and descriptions are translated in front matter")


def _is_language(value: _Value) -> bool:
    return value.key in _WITH_LANGUAGE and is_known_language(value.text)


def _in_yaml(members: list[Member], offset: int) -> Iterator[_Value]:
    for member in (each for each in members if each.is_prose):
        key, (start, end) = "" if member.key[1:] else member.key[0].lower(), member.value
        yield _Value(key, written(member.pieces), offset + start, offset + end)


def _in_toml(block: re.Match[str]) -> Iterator[_Value]:
    for found in _TOML_STRING.finditer(block.string, *block.span(2)):
        yield _Value(found[1].lower(), tomllib.loads(f"text = {found[2]}")["text"], *found.span(2))
