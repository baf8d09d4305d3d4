"""Read pairs from gettext's PO catalogues."""

import gettext
import re
from collections.abc import Iterator, Mapping

from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.formats import po_entries
from nmt.formats.markup import with_declared_encoding
from nmt.formats.reader import Entry, MissingLanguageError, TextFile, runs_backwards, translated
from nmt.progress import Reporter
from nmt.text.languages import is_known_language, language_of

_CREDITS = re.compile(r"translator[-_ ]credits|(NAME|EMAIL) OF TRANSLATORS", re.IGNORECASE)
_PART_LINES = 20_000


def read_catalogue(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    file = with_declared_encoding(file, r"charset=([\w-]+)")
    for first_line, text in _parts(file):
        messages = _messages(text, first_line, file)
        if first_line == 1:
            live = (each for each in messages if not po_entries.is_obsolete(each, text))
            header = po_entries.header_fields(live)
            backwards = _runs_backwards(header, file, config, reporter)
            plurals = _usual_forms(header.get("Plural-Forms", ""))
        line, counted_to = first_line, 0
        for message in messages:
            start = message.start - len(message.comments.lstrip())
            line, counted_to = line + text.count("\n", counted_to, start), start
            for source, target in _forms(message, *plurals):
                entry = translated(line, source, target, _doubt(message, text))
                yield entry._replace(context=message.text("msgctxt")).directed(backwards)


def is_credits(message: po_entries.Entry) -> bool:
    """Tell whether the message asks for the translators' names, and not for a translation."""
    return any(_CREDITS.fullmatch(message.text(key)) for key in ("msgid", "msgctxt"))


def _doubt(message: po_entries.Entry, text: str) -> str | None:
    if is_credits(message):
        return "credits"
    if po_entries.is_obsolete(message, text):
        return "obsolete"
    return "fuzzy" if "fuzzy" in message.flags else None


def _runs_backwards(
    header: Mapping[str, str], file: TextFile, config: CorpusConfig, reporter: Reporter
) -> bool:
    language = header.get("Language", "").strip().partition("@")[0]
    stated = language_of_msgids(header) or ""
    if (backwards := runs_backwards(stated, language, config)) is None:
        ways = f"from {stated} into {language or '?'}" if stated else f"into {language}"
        raise MissingLanguageError(f"{file} translates {ways}. Give that as a language.")
    original = config.languages[1 if backwards else 0]
    if not stated and language_of(original) != "en":
        reporter.warn(f"{file}: taking msgid as {original}, though it is usually English.")
    return backwards


def language_of_msgids(header: Mapping[str, str]) -> str | None:
    """Return the source language, which tools such as Poedit state in a non-standard field."""
    code = header.get("X-Source-Language", "").partition("@")[0].strip()
    return code if code and is_known_language(code) else None


def _usual_forms(header: str) -> tuple[int, int]:
    """Return the indices of the singular and of a plural form, from the Plural-Forms header."""
    try:
        form_for = gettext.c2py(header.partition("plural=")[2].partition(";")[0])
        forms = [form_for(n) for n in range(1, 100)]
    except (ValueError, ArithmeticError):  # A template has no plural formula.
        return 0, 1
    # Skip a dual form, which stands for one number alone and often has no placeholder.
    several = (form for form in forms if form != forms[0] and forms.count(form) > 1)
    return forms[0], next(several, forms[0])


def _forms(message: po_entries.Entry, one: int, several: int) -> list[tuple[str, str]]:
    """Return the pairs for the singular and any plural. A language's only form serves for both."""
    source, plural = message.text("msgid"), message.text("msgid_plural")
    if not plural:
        return [(source, message.text("msgstr"))] if source else []
    several = several if f"msgstr[{several}]" in message.fields else one
    return [(source, message.text(f"msgstr[{one}]")), (plural, message.text(f"msgstr[{several}]"))]


def _parts(file: TextFile) -> Iterator[tuple[int, str]]:
    """Cut the file between entries, to bound memory. Yield each part's first line and its text."""
    lines: list[str] = []
    first_line, is_within_entry = 1, False
    for line in map(str.strip, file.lines()):
        if line and line[0] != '"':
            if len(lines) > _PART_LINES and not (is_within_entry or line.startswith("msgstr")):
                yield first_line, "\n".join(lines)
                first_line, lines = first_line + len(lines), []
            is_within_entry = line.startswith(("#", "msgctxt", "msgid"))
        lines.append(line.replace("\r", " "))
    yield first_line, "\n".join(lines)


def _messages(text: str, first_line: int, file: TextFile) -> list[po_entries.Entry]:
    """Parse a part of the file, with its obsolete entries."""

    def damaged(text: str, offset: int, problem: str) -> NmtError:
        line = first_line + text.count("\n", 0, offset)
        return NmtError(f"{file}, line {line}: {problem}. Mend it, or export the file again.")

    text, encoding = po_entries.with_obsolete_entries(text), file.encoding or "utf-8"
    return list(po_entries.parse_entries(text, damaged, encoding, "surrogateescape"))
