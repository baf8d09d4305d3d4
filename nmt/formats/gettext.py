"""Read pairs from gettext's PO catalogues."""

import gettext
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import polib

from nmt.config.settings import CorpusConfig
from nmt.errors import NmtError
from nmt.formats.markup import with_declared_encoding
from nmt.formats.reader import Entry, MissingLanguageError, TextFile, runs_backwards, translated
from nmt.progress import Reporter
from nmt.text.languages import is_known_language, language_of

# Lines must match this, since polib would accept an unclosed string and lose its last character.
_SOUND_LINE = re.compile(r'(#.*|(msg\w+(\[\d\])?\s+)?"(?:[^"\\]++|\\.)*+")?')
CREDITS = re.compile(r"translator[-_ ]credits|(NAME|EMAIL) OF TRANSLATORS", re.IGNORECASE)
# polib leaves octal and hex escapes as they are. Each becomes a private character for its byte.
_ESCAPE = re.compile(r"\\(?:([0-3][0-7]{0,2})|x([0-9A-Fa-f]{1,2})|([a'?])|.)")
_FIRST_BYTE = 0x10FE00
_BYTES = re.compile("[\U0010fe00-\U0010feff]+")
_PART_LINES = 20_000


def read_catalogue(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    backwards: bool | None = False
    file, plurals = with_declared_encoding(file, r"charset=([\w-]+)"), (0, 1)
    for before, catalogue in _parts(file):
        if not before:
            plurals = _usual_forms(catalogue.metadata.get("Plural-Forms", ""))
            language = catalogue.metadata.get("Language", "").partition("@")[0]
            stated = language_of_msgids(catalogue.metadata) or ""
            if (backwards := runs_backwards(stated, language, config)) is None:
                ways = f"from {stated} into {language or '?'}" if stated else f"into {language}"
                raise MissingLanguageError(f"{file} translates {ways}. Give that as a language.")
            original = config.languages[1 if backwards else 0]
            if not stated and language_of(original) != "en":
                reporter.warn(f"{file}: taking msgid as {original}, though it is usually English.")
        for message in catalogue:
            doubt = "obsolete" if message.obsolete else "fuzzy" if message.fuzzy else None
            if CREDITS.fullmatch(message.msgid) or CREDITS.fullmatch(message.msgctxt or ""):
                doubt = "credits"
            for texts in _forms(message, *plurals):
                source, target = (_with_bytes_decoded(text, file) for text in texts)
                entry = translated(before + (message.linenum or 1), source, target, doubt)
                yield entry.directed(backwards)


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


def _forms(message: polib.POEntry, one: int, several: int) -> list[tuple[str, str]]:
    """Return the pairs for the singular and any plural. A language's only form serves for both."""
    if not message.msgid_plural:
        return [(message.msgid, message.msgstr)] if message.msgid else []
    singular = message.msgstr_plural.get(one, "")
    return [
        (message.msgid, singular),
        (message.msgid_plural, message.msgstr_plural.get(several, singular)),
    ]


def _marked(escape: re.Match[str]) -> str:
    octal, hexadecimal, other = escape.groups()
    if octal or hexadecimal:
        return chr(_FIRST_BYTE + (int(octal, 8) if octal else int(hexadecimal, 16)))
    return other.replace("a", "\a") if other else escape[0]


def _with_bytes_decoded(text: str, file: TextFile) -> str:
    def decoded(run: re.Match[str]) -> str:
        data = bytes(ord(character) - _FIRST_BYTE for character in run[0])
        return data.decode(file.encoding or "utf-8", errors="surrogateescape")

    return _BYTES.sub(decoded, text)


def _parts(file: TextFile) -> Iterator[tuple[int, polib.POFile]]:
    """Yield parts of the file, which polib would read whole, each with its line offset."""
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
        lines.append(_ESCAPE.sub(_marked, line.replace("\r", " ")))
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
