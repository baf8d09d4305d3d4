"""Read pairs from Excel workbooks."""

import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from nmt import limits
from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError, first_line, import_extra, suggest
from nmt.formats.reader import Entry, TextFile
from nmt.formats.table import SAMPLE_ROWS, find_header, table_entries
from nmt.progress import Reporter
from nmt.text.tsv import Row

_ESCAPED = re.compile(r"_x(00[01][0-9A-F])_")  # Excel stores control characters like this.
_MAX_ROWS = 1 << 20  # This is Excel's own limit.
_CELL_END = re.compile(rb"</(\w+:)?(si|c)>|/>")


def read_workbook(
    file: TextFile, config: CorpusConfig, reporter: Reporter, terms: bool = False
) -> Iterator[Entry]:
    openpyxl = import_extra("openpyxl", f"Reading {file}")
    with file.seekable() as stream:
        with _explaining_damage(file):
            _check_sizes(stream, file)
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
        for title in _choose_sheets(sheets, file, config, reporter):
            rows = _rows(sheets[title], file)
            entries = table_entries(rows, f"{file}[{title}]", config, reporter, True, terms)
            yield from (entry._replace(part=title) for entry in entries)


def _check_sizes(stream: IO[bytes], file: TextFile) -> None:
    """Refuse too much text: a small workbook can unpack to gigabytes, which openpyxl would load."""
    with zipfile.ZipFile(stream) as archive:
        for part in (each for each in archive.infolist() if each.filename.endswith(".xml")):
            if "sharedStrings" in part.filename and part.file_size > limits.WORKBOOK_TEXT_BYTES:
                raise NmtError(
                    f"{file} has over {limits.WORKBOOK_TEXT_BYTES:,} bytes of text. Save it as CSV."
                )
            with archive.open(part) as xml:
                size = 4 * limits.LINE_CHARACTERS  # A character takes up to four bytes.
                while len(block := xml.read(size)) == size:
                    if not _CELL_END.search(block):
                        raise NmtError(
                            f"{file} has a cell of over {limits.LINE_CHARACTERS:,} characters. "
                            "Split it into sentences."
                        )


def _choose_sheets(
    sheets: dict[str, Any], file: TextFile, config: CorpusConfig, reporter: Reporter
) -> list[str]:
    """Return the sheet asked for, or all whose header names both sides, or else the first table."""
    if config.sheet:
        if config.sheet not in sheets:
            raise NmtError(f"{file} has no sheet {config.sheet}. {suggest(config.sheet, sheets)}")
        return [config.sheet]
    samples = {
        title: list(itertools.islice(_rows(sheet, file), SAMPLE_ROWS))
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
    }
    used = [title for title, rows in samples.items() if rows]
    tables = [t for t in used if any(sum(map(bool, cells)) > 1 for _, cells in samples[t])]
    with_header = [title for title in used if find_header(samples[title], config) is not None]
    chosen = with_header or tables[:1] or used[:1]
    if others := [title for title in used if title not in chosen]:
        reporter.note(
            f"{file}: reading {', '.join(chosen)} but not {', '.join(others)}. See `corpus.sheet`."
        )
    return chosen


def _rows(sheet: Any, file: TextFile) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state a size that is too small.
    rows = enumerate(itertools.islice(sheet.iter_rows(), _MAX_ROWS), 1)
    while True:
        with _explaining_damage(file):
            block = [(n, list(map(_text, row))) for n, row in itertools.islice(rows, SAMPLE_ROWS)]
        if not block:
            return
        yield from (row for row in block if any(row[1]))


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":  # Type "e" is an error, such as #NAME?
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), str(value))


@contextlib.contextmanager
def _explaining_damage(file: TextFile) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of styles, which nmt ignores.
            yield
    except NmtError:
        raise
    except Exception as error:  # openpyxl raises every kind of exception for a damaged file.
        raise NmtError(
            f"{file} is not a whole xlsx workbook ({first_line(error)}). Save it again, without a "
            "password."
        ) from None
