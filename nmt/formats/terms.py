"""Read a glossary's or a dictionary's file."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from nmt import limits
from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError, without_advice_on
from nmt.formats.detect import BY_SUFFIX
from nmt.formats.reader import Entry, MissingLanguageError, TextFile
from nmt.formats.table import read_delimited
from nmt.formats.workbook import read_workbook
from nmt.progress import Reporter

_BETWEEN_SENSES = re.compile(r"[;；؛](?![^()\[\]]*[)\]])")
_NUMBERED = re.compile(r"\s*1[.)] .* 2[.)] ")
_SENSE_NUMBER = re.compile(r"(?:^|\s)\d[.)] ")


def read_terms(
    path: Path, encoding: str | None, config: CorpusConfig, reporter: Reporter
) -> Iterator[tuple[str, str, str]]:
    """Yield a glossary's source term, target term and place, reading the file like a corpus."""
    file = TextFile(path, encoding=encoding)
    for entry in _entries(file, config, reporter, "glossary"):
        place = f"{file}{f'[{entry.part}]' if entry.part else ''}, line {entry.line}"
        if entry.skipped == "malformed":
            raise NmtError(f"{place}: expected a source term and a target term, as in other rows.")
        if entry.skipped:
            reporter.warn(f"{place}: leaving out {entry.source[:40]!r} ({entry.skipped}).")
        else:
            yield entry.source, entry.target, place


def read_dictionary(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    """Yield an entry for each sense of each word."""
    for entry in _entries(file, config, reporter, "dictionary"):
        sources, targets = _senses(entry.source), _senses(entry.target)
        if (
            entry.skipped or min(len(sources), len(targets)) > 1
        ):  # Which goes with which is unknown.
            yield entry
        else:
            pairs = itertools.product(sources, targets)
            yield from (entry._replace(source=source, target=target) for source, target in pairs)


def _senses(cell: str) -> list[str]:
    """Split "bank; shore" and "1. bank 2. shore", but no sentence, and nothing in brackets."""
    if len(cell) > limits.TERM_CHARACTERS:
        return [cell]
    if _NUMBERED.match(cell):
        parts = _SENSE_NUMBER.split(cell)
    else:
        parts = [cell] if cell.rstrip().endswith(tuple(".!?。")) else _BETWEEN_SENSES.split(cell)
    return [part.strip().rstrip(";") for part in parts if part.strip()] or [cell]


def _entries(file: TextFile, config: CorpusConfig, reporter: Reporter, kind: str) -> list[Entry]:
    read = BY_SUFFIX.get(file.suffix, read_delimited)
    if read in (read_delimited, read_workbook):
        read = functools.partial(read, terms=True)
    try:
        return list(read(file, config, reporter))
    except NmtError as error:
        fault = without_advice_on("corpus", str(error))
        header = " and ".join(config.languages)
        own = MissingLanguageError if isinstance(error, MissingLanguageError) else NmtError
        raise own(f"{fault} A {kind} is a table, with columns such as {header}.") from None
