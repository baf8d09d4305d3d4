"""Read a glossary's file."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.formats.detect import BY_SUFFIX
from nmt.formats.reader import TextFile
from nmt.formats.table import read_delimited
from nmt.formats.workbook import read_workbook
from nmt.progress import Reporter


def read_terms(
    path: Path, encoding: str | None, config: CorpusConfig, reporter: Reporter
) -> Iterator[tuple[str, str, str]]:
    """Yield a glossary's source term, target term and place, reading the file like a corpus."""
    file = TextFile(path, encoding=encoding)
    read = BY_SUFFIX.get(file.suffix, read_delimited)
    if read in (read_delimited, read_workbook):
        read = functools.partial(read, terms=True)
    try:
        entries = list(read(file, config, reporter))
    except NmtError as error:
        # The readers end on advice about `corpus` settings, which a glossary does not have.
        fault = re.split(r"(?<=[.]) (?=[^.]*`corpus\.)", str(error))[0]
        header = " and ".join(config.languages)
        raise NmtError(f"{fault} A glossary is a table, with columns such as {header}.") from None
    for entry in entries:
        place = f"{file}{f'[{entry.part}]' if entry.part else ''}, line {entry.line}"
        if entry.skipped == "malformed":
            raise NmtError(f"{place}: expected a source term and a target term, as in other rows.")
        if entry.skipped:
            reporter.warn(f"{place}: leaving out {entry.source[:40]!r} ({entry.skipped}).")
        else:
            yield entry.source, entry.target, place
