"""gettext's PO catalogues."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polib

from nmt.config.settings import CorpusConfig
from nmt.corpus.formats.markup import with_declared_encoding
from nmt.corpus.formats.reader import Entry, TextFile, runs_backwards, translated
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.text.languages import language_of

# polib would take an unclosed string, and lose its last character.
_SOUND_LINE = re.compile(r'(#.*|(msg\w+(\[\d\])?\s+)?"(?:[^"\\]++|\\.)*+")?')
_PART_LINES = 20_000


def read_catalogue(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    backwards: bool | None = False
    for before, catalogue in _parts(with_declared_encoding(file, r"charset=([\w-]+)")):
        if not before:
            language = catalogue.metadata.get("Language", "").partition("@")[0]
            if (backwards := runs_backwards("", language, config)) is None:
                raise NmtError(f"{file} translates into {language}. Give that as a language.")
            original = config.languages[1 if backwards else 0]
            if language_of(original) != "en":
                reporter.warn(f"{file}: taking msgid as {original}, though it is usually English.")
        for message in catalogue:
            doubt = "obsolete" if message.obsolete else "fuzzy" if message.fuzzy else None
            for source, target in _forms(message):
                entry = translated(before + (message.linenum or 1), source, target, doubt)
                yield entry.swapped() if backwards else entry


def _forms(message: polib.POEntry) -> list[tuple[str, str]]:
    """The singular and the first plural. A language with one form has it for both."""
    if not message.msgid_plural:
        return [(message.msgid, message.msgstr)] if message.msgid else []
    singular = message.msgstr_plural.get(0, "")
    return [
        (message.msgid, singular),
        (message.msgid_plural, message.msgstr_plural.get(1, singular)),
    ]


def _parts(file: TextFile) -> Iterator[tuple[int, polib.POFile]]:
    """polib reads a catalogue whole, so it gets parts, each with the count of lines before it."""
    lines: list[str] = []
    before, has_translation = 0, False
    for line in map(str.strip, file.lines()):
        if not _SOUND_LINE.fullmatch(line):
            raise _damaged(file, before + len(lines) + 1)
        if (
            has_translation
            and len(lines) > _PART_LINES
            and line.startswith(("#", "msgid ", "msgc"))
        ):
            yield before, _parse(lines, before, file)
            before, lines = before + len(lines), []
        if line and line[0] != '"':
            has_translation = line.startswith("msgstr")
        lines.append(line.replace("\r", " "))
    yield before, _parse(lines, before, file)


def _parse(lines: list[str], before: int, file: TextFile) -> polib.POFile:
    with tempfile.TemporaryDirectory() as folder:
        # Given a string, polib would also break lines at U+2028 and its like.
        part = Path(folder, "part.po")
        part.write_bytes("\n".join(lines).encode())
        try:
            return polib.pofile(str(part), encoding="utf-8", autodetect_encoding=False)
        except (OSError, ValueError, IndexError) as error:
            line = re.search(r"\(line (\d+)\)", str(error))
            raise _damaged(file, before + int(line[1] if line else 1)) from None


def _damaged(file: TextFile, line: int) -> NmtError:
    return NmtError(f"{file}, line {line}: this is not PO syntax. Mend it; `msgfmt -c` can help.")
