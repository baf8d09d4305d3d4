"""Translate gettext's PO catalogues and POT templates.

It edits the text in place, so that no other entry is wrapped anew. It writes only empty
translations, their fuzzy flags and three header fields.
"""

import functools
import re

from nmt.documents.document import Document
from nmt.documents.formats.po_merge import Catalogue, merged
from nmt.documents.inline_codes import Piece, Unit, written
from nmt.documents.placeholder_detection import counter_in
from nmt.documents.plurals import example_of, gettext_forms, gettext_header, where_one_is_said
from nmt.documents.syntax import declared_by
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job, reading_the_output
from nmt.formats.gettext import is_credits, language_of_msgids
from nmt.formats.po_entries import (
    CHARSET,
    Entry,
    as_field,
    header_fields,
    read_entries,
    with_header_fields,
)
from nmt.text.directions import Languages
from nmt.text.languages import closeness, short_code, spellings_of

_LOCALES = {"zh": "zh_CN", "zh-Hant": "zh_TW", "sr-Latn": "sr@latin"}  # gettext names no scripts.
_SCRIPTS = {"latin": "-Latn", "cyrillic": "-Cyrl"}  # A variant names the script, as in sr@latin.
_LONGEST_LABEL = 60  # A text with more characters is no label, so _ marks no shortcut in it.


def read_po(job: Job) -> Document:
    edits = Edits(job.text(CHARSET), is_bilingual=True)
    entries = read_entries(edits.text, job.damaged)
    places = {entry.key: edits.place(entry.start) for entry in entries}
    job.has_translations = bool(_count_translated(entries))
    if job.existing:
        with reading_the_output():
            existing = Catalogue(job.existing.text(CHARSET), job.existing)
        target = job.catalogue_target(_languages_of(entries), _languages_of(existing.live))
        edits = Edits(merged(edits.text, existing, job), is_bilingual=True)
        entries = read_entries(edits.text, job.damaged)
    else:
        target = job.catalogue_target(_languages_of(entries))
    job.kept = _count_translated(entries)
    forms = _write_header(entries, target, edits, job)
    for entry in entries:
        if "fuzzy" in entry.flags and job.may_redo(entry.translations):
            job.kept -= 1
            for field in entry.targets:
                field.text = ""

    has_underscores = sum(bool(re.search(r"(^| )_[A-Z]", e.text("msgid"))) for e in entries) > 1
    for entry in entries:
        source = entry.text("msgid")
        if not source or is_credits(entry):
            continue
        unit = functools.partial(
            Unit,
            place=places[entry.key],
            syntax=declared_by(entry.flags),
            context=entry.text("msgctxt"),
            accelerators="&_" if has_underscores and len(source) <= _LONGEST_LABEL else "&",
        )
        before = len(edits.units)
        if "msgid_plural" in entry.fields:
            _fill_plurals(entry, forms, unit, edits, job)
        elif not (field := entry.fields["msgstr"]).text:
            _fill("msgstr", field.start, field.end, unit([source]), edits, job)
        if own := edits.units[before:]:
            comments = functools.partial(_comments, entry, own, edits)
            edits.replace(entry.start - len(entry.comments), entry.start, comments)

    def keys_of(text: str) -> list[object]:
        return [each.key for each in read_entries(text, job.damaged) if not each.is_header]

    return Document(job, [edits], keys_of)


def _count_translated(entries: list[Entry]) -> int:
    return sum(bool(entry.translations) for entry in entries if not entry.is_header)


def _languages_of(entries: list[Entry]) -> Languages:
    """Return the languages that the header states. A template has no target language."""
    source = language_of_msgids(fields := header_fields(entries))
    language, _, variant = fields.get("Language", "").strip().partition("@")
    # A catalogue in the language of its msgids is a template in all but name.
    if not language or (not _count_translated(entries) and closeness(language, source or "en")):
        return source, None
    return source, language + _SCRIPTS.get(variant, "")


def _write_header(entries: list[Entry], target: str, edits: Edits, job: Job) -> list[list[int]]:
    """Update the header for the target language. Return the numbers that take each plural form."""
    stated, fields = _languages_of(entries)[1], header_fields(entries)
    new, rule = {}, fields.get("Plural-Forms", "")
    if stated and spellings_of(target, [stated]):
        target = stated  # The header may name a region that the model does not, as pt_BR does.
    else:
        code = short_code(target)
        new["Language"] = _LOCALES.get(code, code.replace("-", "_"))
        rule = rule if job.kept else ""
    if not (forms := gettext_forms(rule)):
        rule = gettext_header(target) or "nplurals=2; plural=(n != 1);"
        if not gettext_header(target) and any("msgid_plural" in each.fields for each in entries):
            job.reporter.warn(
                f"The plural forms of {target} are not known, so those of English are used. To "
                f"change that, set Language and Plural-Forms in the header of {job.name}."
            )
        new["Plural-Forms"], forms = rule, gettext_forms(rule)
    if "charset=" not in fields.get("Content-Type", ""):
        new["Content-Type"] = "text/plain; charset=UTF-8"

    header = next((each for each in entries if each.is_header), None)
    text = with_header_fields(header.text("msgstr") if header else "", new)
    if not header:
        edits.replace(0, 0, f'msgid ""\n{as_field("msgstr", text)}\n\n')
    elif new:
        edits.replace(header.targets[0].start, header.targets[0].end, as_field("msgstr", text))
    assert forms
    return forms


def _fill_plurals(
    entry: Entry, forms: list[list[int]], unit: functools.partial[Unit], edits: Edits, job: Job
) -> None:
    """Fill an entry's empty plural forms, of which the target language decides the number."""
    syntax = declared_by(entry.flags)
    old, counter = entry.targets, counter_in(entry.text("msgid_plural"), syntax)
    if len(old) >= len(forms) and all(each.text for each in old[: len(forms)]):
        return
    for index, numbers in enumerate(forms):
        if index < len(old) and old[index].text:
            continue
        count = example_of(numbers, counter is not None)
        text = entry.text("msgid" if count == 1 else "msgid_plural")
        one = where_one_is_said(text)
        if numbers == [0, 1] and counter and one and not counter_in(text, syntax):
            text = text[: one.start] + counter + text[one.stop :]
        source = unit([text], count=count)
        if index < len(old):
            _fill(f"msgstr[{index}]", old[index].start, old[index].end, source, edits, job)
        else:
            _fill(f"\nmsgstr[{index}]", old[-1].end, old[-1].end, source, edits, job)
    if not any(each.text for each in old[len(forms) :]) and old[len(forms) :]:
        edits.replace(old[len(forms) - 1].end, old[-1].end, "")


def _comments(entry: Entry, units: list[Unit], edits: Edits) -> str:
    """Return the comments with the flag fuzzy, unless the entry is wholly from a memory."""
    comments, is_begun = entry.comments, bool(entry.translations)
    if edits.are_remembered(units):
        alone_or_first = r"(?m)^[ \t]*#, *fuzzy *\n|(?<=^#,) *fuzzy,"
        return comments if is_begun else re.sub(alone_or_first, "", comments)
    if "fuzzy" in entry.flags:
        return comments
    if flags := list(re.finditer(r"(?m)^[ \t]*#,", comments)):  # gettext reads the last one.
        return f"{comments[: flags[-1].end()]} fuzzy,{comments[flags[-1].end() :]}"
    position = previous.start() if (previous := re.search(r"(?m)^#\|", comments)) else len(comments)
    return f"{comments[:position]}#, fuzzy\n{comments[position:]}"


def _fill(keyword: str, start: int, end: int, unit: Unit, edits: Edits, job: Job) -> None:
    source = written(unit.pieces)

    def write(pieces: list[Piece]) -> str:
        # A short translation may start or end with a newline where its source does not. msgfmt
        # would refuse that, so such newlines are stripped.
        text = written(pieces)
        text = text if source.startswith("\n") else text.lstrip("\n")
        text = text if source.endswith("\n") else text.rstrip("\n")
        job.note_draft(text)
        return as_field(keyword, text)

    edits.translate(start, end, unit, write)
