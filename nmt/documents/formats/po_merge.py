"""Merge a template into the catalogue that was made from an earlier version of it.

The result is that of msgmerge without fuzzy matching, except that comments, flags and plural forms
which msgmerge would drop are kept. Translations keep their own wrapping.
"""

import re
import textwrap
from collections.abc import Iterable

from nmt.documents.syntax import declared_by
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job
from nmt.formats.po_entries import (
    Entry,
    as_field,
    header_fields,
    is_obsolete,
    read_entries,
    with_header_fields,
    with_obsolete_entries,
)

# The second character of a comment tells its kind. A translator's own comment has none of these.
_TRANSLATOR, _EXTRACTED, _REFERENCE, _FLAGS, _PREVIOUS = "", ".", ":", ",", "|"
_FIELDS_OF_THE_TEMPLATE = ("Report-Msgid-Bugs-To", "POT-Creation-Date")
_FORMAT_FLAG = re.compile(r".*-format|range:.*")


class Catalogue:
    """This class holds a catalogue's entries, including the obsolete ones."""

    def __init__(self, text: str, job: Job) -> None:
        self.text = with_obsolete_entries(text)
        self.entries = read_entries(self.text, job.damaged)
        self.obsolete = [each for each in self.entries if is_obsolete(each, text)]
        gone = set(self.obsolete)
        self.live = [each for each in self.entries if each not in gone]
        self.ending = text[self.entries[-1].end :].strip()  # These comments follow all entries.

    def lines(self, entry: Entry, keys: Iterable[str] | None = None) -> list[str]:
        """Return the lines of an entry's fields `keys`, or of all fields, as they are written."""
        fields = (entry.fields[key] for key in (entry.fields if keys is None else keys))
        text = "\n".join(self.text[each.start : each.end] for each in fields)
        return list(filter(None, map(str.strip, text.split("\n"))))


def merged(template_text: str, existing: Catalogue, job: Job) -> str:
    """Return the template's entries in order, with the existing header and translations."""
    template, places = Catalogue(template_text, job), Edits(template_text)
    by_key = {each.key: each for each in [*existing.obsolete, *existing.live]}
    blocks, used = [_header(template, existing)], set()
    for new in (each for each in template.live if not each.is_header):
        if not (old := by_key.get(new.key)):
            blocks.append([*_comments(new), *template.lines(new)])
            continue
        used.add(old)
        blocks.append(_merged_entry(new, old, template, existing, job))
        if _is_finished(new) and _is_finished(old) and new.translations != old.translations:
            job.conflicts.append(places.place(new.start))

    left = [each for each in existing.entries if each not in used and not each.is_header]
    left = [each for each in left if each.translations or _comments(each, _TRANSLATOR)]
    job.obsolete = len(set(left) - set(existing.obsolete))
    blocks += [_as_obsolete(each, existing) for each in left]
    blocks += [_as_obsolete(each, template) for each in template.obsolete if each.key not in by_key]
    return "\n\n".join(filter(None, [*map("\n".join, blocks), existing.ending])) + "\n"


def _header(template: Catalogue, existing: Catalogue) -> list[str]:
    theirs, ours = header_fields(template.live), header_fields(existing.live)
    stated = {key: theirs[key] for key in _FIELDS_OF_THE_TEMPLATE if key in theirs}
    changed = {key: value for key, value in stated.items() if value != ours.get(key)}
    for catalogue in (existing, template):
        for entry in (each for each in catalogue.live if each.is_header):
            lines = catalogue.lines(entry)
            if changed:
                text = with_header_fields(entry.text("msgstr"), changed)
                lines = ['msgid ""', as_field("msgstr", text)]
            return [*_comments(entry), *lines]
    return []


def _merged_entry(
    new: Entry, old: Entry, template: Catalogue, existing: Catalogue, job: Job
) -> list[str]:
    # The template may have translations too. A finished one there replaces an existing draft.
    takes_new = not old.translations or (_is_finished(new) and not _is_finished(old))
    chosen, catalogue = (new, template) if takes_new else (old, existing)
    sources = [key for key in new.fields if not key.startswith("msgstr")]
    targets = catalogue.lines(chosen, (key for key in chosen.fields if key.startswith("msgstr")))
    previous = _comments(chosen, _PREVIOUS)
    displaced = [each for each in old.translations if takes_new and each not in new.translations]

    if is_outdated := not takes_new and _is_outdated(old, new):
        job.outdated += 1
        keys = (key for key in old.fields if not key.startswith("msgstr"))
        previous = previous or [f"#| {line}" for line in existing.lines(old, keys)]
        if ("msgid_plural" in old.fields) != ("msgid_plural" in new.fields):
            keyword = "msgstr[0]" if "msgid_plural" in new.fields else "msgstr"
            targets, displaced = [as_field(keyword, old.translations[0])], old.translations[1:]

    has_format = any(map(_FORMAT_FLAG.fullmatch, new.flags))
    flags = [each for each in old.flags if not (has_format and _FORMAT_FLAG.fullmatch(each))]
    flags = [each for each in dict.fromkeys([*new.flags, *flags]) if each != "fuzzy"]
    if is_outdated or "fuzzy" in chosen.flags:
        flags.insert(0, "fuzzy")
    return [
        *(_comments(old, _TRANSLATOR) or _comments(new, _TRANSLATOR)),
        *(textwrap.indent(as_field("Earlier translation:", each), "# ") for each in displaced),
        *(_comments(new, _EXTRACTED) or _comments(old, _EXTRACTED)),
        *(_comments(new, _REFERENCE) or _comments(old, _REFERENCE)),
        *([f"#, {', '.join(flags)}"] if flags else []),
        *previous,
        *template.lines(new, sources),
        *targets,
    ]


def _is_finished(entry: Entry) -> bool:
    return bool(entry.translations) and "fuzzy" not in entry.flags


def _is_outdated(old: Entry, new: Entry) -> bool:
    """Tell whether the plural has changed, or the translation breaks a newly flagged format."""
    if old.text("msgid_plural") != new.text("msgid_plural"):
        return True
    gained = [x for x in new.flags if re.fullmatch(r"(?!no-).*-format", x) and x not in old.flags]
    texts = new.text("msgid_plural") or new.text("msgid"), old.translations[-1]
    wanted, found = map(declared_by(new.flags).directives_in, texts)
    return bool(gained) and wanted != found


def _as_obsolete(entry: Entry, catalogue: Catalogue) -> list[str]:
    comments = _comments(entry, _TRANSLATOR, _EXTRACTED, _FLAGS)
    previous = [f"#~{line[1:]}" for line in _comments(entry, _PREVIOUS)]
    return [*comments, *previous, *(f"#~ {line}" for line in catalogue.lines(entry))]


def _comments(entry: Entry, *kinds: str) -> list[str]:
    """Return an entry's comment lines of these kinds, or all of them if no kind is given."""
    found = re.finditer(r"#([.:,|]?).*", entry.comments)
    return [each[0] for each in found if not kinds or each[1] in kinds]
