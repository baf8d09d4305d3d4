"""Write a table of all sentences for a reviewer, the likeliest to be wrong first."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nmt.documents.markup_tree import NOT_IN_XML
from nmt.documents.pipeline import Checked
from nmt.errors import NmtError, import_extra
from nmt.inference.output import json_line
from nmt.inference.quality_flags import SEVERITY, in_order
from nmt.progress import counted
from nmt.text.lines import encode_lines

_HEADER = ("place", "flags", "probability", "source", "translation")
# A spreadsheet would take such text for a formula, a number, a date or a Boolean.
_NOT_READ_AS_TEXT = re.compile(
    r"(?i)\s*[=+\-@'\d]|(true|false)$|[a-z]{3,9}\.?[ /-]\d{1,4}(,? \d{4})?$"
)
_COLUMN_WIDTHS = (14, 22, 12, 70, 70)


def worst_first(checked: Sequence[Checked]) -> list[Checked]:
    return sorted(
        checked, key=lambda row: (-sum(map(SEVERITY.__getitem__, row.flags)), row.probability)
    )


def summary_of(checked: Sequence[Checked]) -> str:
    counts = Counter(flag for row in checked for flag in row.flags)
    flagged = sum(bool(row.flags) for row in checked)
    details = ", ".join(f"{counts[flag]:,} {flag}" for flag in in_order(counts))
    translated = f"Translated {counted(len(checked), 'sentence')}"
    return f"{translated}, and flagged {flagged:,}: {details}." if flagged else f"{translated}."


def writer_for(path: Path) -> Callable[[Sequence[Checked]], bytes]:
    """Return the writer for the path's suffix. Call this before translating, since it may raise."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        _openpyxl()
    if suffix not in _WRITERS:
        raise NmtError(f"{path} must end in one of {', '.join(_WRITERS)}. Check `review`.")
    return _WRITERS[suffix]


def _openpyxl() -> Any:
    return import_extra("openpyxl", "A review as a workbook")


def _cells(row: Checked) -> tuple[str, str, float, str, str]:
    return row.place, " ".join(row.flags), round(row.probability, 3), row.source, row.translation


def _as_table(rows: Sequence[Checked], separator: str) -> bytes:
    """Write CSV or TSV. An apostrophe goes before any text that a spreadsheet would convert."""
    table = io.StringIO()
    writer = csv.writer(table, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_HEADER)
    for *figures, source, translation in map(_cells, rows):
        texts = (
            f"'{text}" if _NOT_READ_AS_TEXT.match(text) else text for text in (source, translation)
        )
        writer.writerow([*figures, *texts])
    return table.getvalue().encode("utf-8-sig")  # Excel takes a file without a BOM for ANSI.


def _as_workbook(rows: Sequence[Checked]) -> bytes:
    openpyxl = _openpyxl()
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    for number, values in enumerate([_HEADER, *map(_cells, rows)], 1):
        for column, value in enumerate(values, 1):
            cell = sheet.cell(number, column)
            cell.alignment = openpyxl.styles.Alignment(wrap_text=True, vertical="top")
            if isinstance(value, str):
                cell.value = NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", value)
                cell.data_type, cell.number_format = "s", "@"  # Otherwise "=1+1" is a formula.
            else:
                cell.value = value
    for letter, width in zip("ABCDE", _COLUMN_WIDTHS, strict=True):
        sheet.column_dimensions[letter].width = width
    sheet.freeze_panes = "A2"
    return _saved_in_memory(workbook)


def _saved_in_memory(workbook: Any) -> bytes:
    """Save without openpyxl's `save`, whose temporary files make it crash on a full disk."""
    openpyxl = _openpyxl()
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        writer = openpyxl.writer.excel.ExcelWriter(workbook, archive)

        def write_worksheet(sheet: Any) -> None:
            sheet_writer = openpyxl.writer.excel.WorksheetWriter(sheet, io.BytesIO())
            sheet_writer.write()
            archive.writestr(sheet.path.lstrip("/"), sheet_writer.read())
            writer.manifest.append(sheet)

        writer.write_worksheet = write_worksheet
        writer.save()
    return output.getvalue()


def _as_json_lines(rows: Sequence[Checked]) -> bytes:
    records = (dict(zip(_HEADER, _cells(row), strict=True)) | {"flags": row.flags} for row in rows)
    return encode_lines(map(json_line, records))


_WRITERS: dict[str, Callable[[Sequence[Checked]], bytes]] = {
    ".xlsx": _as_workbook,
    ".csv": lambda rows: _as_table(rows, ","),
    ".tsv": lambda rows: _as_table(rows, "\t"),
    ".jsonl": _as_json_lines,
}
