"""Translate the files in which apps keep their strings by key: JSON, YAML and Android's XML.

Each of them lists its members. This module adds the target language's plural forms, translates the
strings, and keeps what people have written in an existing output (`keyed_merge.py`).
"""

import dataclasses
import functools
import re
from collections.abc import Iterator

from nmt.documents.document import Document
from nmt.documents.formats.keyed_members import Key, KeyedFile, Member, Parser
from nmt.documents.formats.keyed_merge import Merger
from nmt.documents.inline_codes import Code, Piece, Unit, has_letters, text_of
from nmt.documents.plurals import CATEGORIES, cldr_rule, example_of, numbers_by_form
from nmt.documents.syntax import OF_AN_APP
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job, reading_the_output
from nmt.text.directions import Languages
from nmt.text.languages import short_code
from nmt.text.placeholders import placeholders_in

_BEFORE_A_BRACE = re.compile(r"'+(?=\{\w)")

Plural = dict[str, Member]  # This maps CLDR's categories to their members.


def read_keyed(job: Job, parse: Parser) -> Document:
    source, existing, job.is_keyed = parse(job.text(), job), None, True
    if job.existing:
        with reading_the_output():
            existing = parse(job.existing.text(), job.existing)
    languages = job.model(source.stated).languages
    locale = languages[1] and short_code(languages[1])
    if existing and existing.stated not in (None, source.stated):
        job.catalogue_target((source.stated, None), (None, locale := existing.stated))
    if (complete := _with_all_plural_forms(source, languages)) != source.text:
        source = parse(complete, job)

    edits = Edits(source.text)
    if source.language and locale:
        edits.replace(*source.language.value, source.language.spelt([locale]))
    merger, forms = Merger(source, existing, edits, job), dict(_plural_units(source, languages))
    for member in source.values:
        unit = forms.get(member) or Unit(member.pieces, member.place, OF_AN_APP)
        is_prose = member.is_prose and has_letters(text_of(unit.pieces))
        if not merger.keeps(member, unit) and is_prose:
            edits.translate(*member.value, unit, functools.partial(_written, merger, member))
    if existing:
        merger.check(parse)

    def keys_of(text: str) -> list[Key]:
        return [each.key for each in parse(text, job).members]

    return Document(job, [edits], keys_of)


def _written(merger: Merger, member: Member, pieces: list[Piece]) -> str:
    """Write a draft. ICU would take the apostrophe of l'{name} for the start of quoted text."""
    if "'{" not in text_of(member.pieces):
        pieces = [_BEFORE_A_BRACE.sub("’", p) if isinstance(p, str) else p for p in pieces]
    return merger.spelt(member, pieces)


def _plurals_in(file: KeyedFile, languages: Languages) -> Iterator[Plural]:
    """Yield each set of keys like `one` and `other`, or i18next's `file_one` and `file_other`."""
    found: dict[Key, Plural] = {}
    for member in (each for each in file.values if each.is_prose):
        stem, _, category = member.key[-1].rpartition("_")
        if category in CATEGORIES:
            found.setdefault((*member.key[:-1], stem), {})[category] = member
    for key, plural in found.items():
        # A lone `other` is no plural, nor is step_two where neither language has such a form.
        if "other" in plural and (len(plural) > 1 or key[0].startswith("plurals/")):
            rules = (cldr_rule(each, _is_ordinal(plural)) for each in languages)
            tags = (tag for rule in rules for tag in (rule.tags if rule else CATEGORIES))
            if plural.keys() <= {"zero", "one", "other", *tags}:
                yield plural


def _is_ordinal(plural: Plural) -> bool:
    return plural["other"].key[-1].endswith("_ordinal_other")


def _with_all_plural_forms(file: KeyedFile, languages: Languages) -> str:
    """Return the text with a copy of `other` for each form that the target language adds."""
    edits, target = Edits(file.text), languages[1]
    for plural in _plurals_in(file, languages):
        other, rule = plural["other"], target and cldr_rule(target, _is_ordinal(plural))
        before, _, after = file.text[other.start : other.value[0]].rpartition("other")
        rest = after + file.text[other.value[0] : other.end]
        wanted = numbers_by_form(rule) if rule else ()
        for category in (each for each in CATEGORIES if each in wanted and each not in plural):
            edits.replace(other.start, other.start, before + category + rest + other.separator)
    return edits.applied()


def _plural_units(file: KeyedFile, languages: Languages) -> Iterator[tuple[Member, Unit]]:
    """Give each form the source's text for a number that takes that form."""
    for plural in _plurals_in(file, languages):
        theirs, ours = (cldr_rule(each, _is_ordinal(plural)) for each in languages)
        other = plural["other"].pieces
        has_counter = any(isinstance(each, Code) or placeholders_in(each) for each in other)
        # Rails and i18next take `zero` for the number 0 in any language.
        numbers = numbers_by_form(ours or (lambda n: "one" if n == 1 else "other")) | {"zero": [0]}
        for category, member in plural.items():
            count = example_of(numbers.get(category, []), has_counter)
            has_own_numbers = theirs and category in numbers and category != "zero"
            chosen = plural.get(theirs(count), member) if theirs and has_own_numbers else member
            count = 1 if category == "one" and category not in numbers else count
            pieces = [_with_count(each, count) for each in chosen.pieces]
            yield member, Unit(pieces, member.place, OF_AN_APP, count=count)


def _with_count(piece: Piece, count: int) -> Piece:
    is_number = isinstance(piece, Code) and piece.number is not None
    return dataclasses.replace(piece, number=str(count)) if is_number else piece  # type: ignore[type-var]
