"""Read a glossary's or a dictionary's file."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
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
_MOST_WORDS = 2  # A longer text is a phrase or a sentence.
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
        sources, targets = _senses(entry.source, entry.target), _senses(entry.target, entry.source)
        pairs: Iterable[tuple[str, str]] = itertools.product(sources, targets)
        if min(len(sources), len(targets)) > 1:
            # The senses go together in their order. If their numbers differ, only the first do.
            pairs = [*zip(sources, targets, strict=False)][
                : None if len(sources) == len(targets) else 1
            ]
        own = (entry._replace(source=source, target=target) for source, target in pairs)
        yield from [entry] if entry.skipped else own


def _senses(cell: str, other: str) -> list[str]:
    """Split "bank; shore" and "1. bank 2. shore", but no sentence, and nothing in brackets."""
    if len(cell) > limits.TERM_CHARACTERS:
        return [cell]
    # Beside a phrase such as "first or second class", the numbers are ordinals.
    is_numbered = _NUMBERED.match(cell) and (
        len(other.split()) <= _MOST_WORDS or _NUMBERED.match(other)
    )
    numbered = _SENSE_NUMBER.split(cell) if is_numbered else [cell]
    parts = [part.strip() for each in numbered for part in _BETWEEN_SENSES.split(each)]
    is_sentence = cell.rstrip().endswith(tuple("!?。")) or (
        cell.rstrip().endswith(".") and any(len(part.split()) > _MOST_WORDS for part in parts)
    )
    return [cell] if is_sentence and not is_numbered else list(filter(None, parts)) or [cell]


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
