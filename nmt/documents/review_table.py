"""Write a table of all sentences for a reviewer, the likeliest to be wrong first."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nmt.documents.markup_tree import NOT_IN_XML
from nmt.documents.memory import Memory, nearest
from nmt.documents.pipeline import Checked
from nmt.errors import NmtError, import_extra
from nmt.formats.review import HEADER, STAMP, as_text_cell, stamp_of
from nmt.inference.output import json_line
from nmt.inference.quality_flags import SEVERITY
from nmt.text.directions import Languages
from nmt.text.lines import encode_lines

_NEAR = ("similarity", "memory_source", "memory_translation")
_WIDTHS = {
    "place": 22,
    "flags": 22,
    "source": 70,
    "translation": 70,
    **dict.fromkeys(_NEAR[1:], 50),
}

Record = dict[str, Any]  # The keys are the names of the columns.


def records_of(
    rows: Sequence[Checked], languages: Languages, memories: Sequence[Memory]
) -> Iterator[Record]:
    """Yield the rows of a review. With a memory, each has the nearest pair beside it."""
    for row in rows:
        cells = row.place, row.flags, round(row.probability, 3), row.source, row.translation
        record = dict(zip(HEADER, cells, strict=True))
        if memories:
            is_match = row.origin == "memory"
            near = (100, row.source, row.translation) if is_match else nearest(memories, row.source)
            record |= {"origin": row.origin, **dict(zip(_NEAR, near or ("",) * 3, strict=True))}
        yield record | {STAMP: stamp_of(row.translation, languages)}


def rank_of(flags: Sequence[str], probability: float) -> tuple[int, float]:
    return -sum(map(SEVERITY.__getitem__, flags)), probability


def worst_first(checked: Sequence[Checked]) -> list[Checked]:
    return sorted(checked, key=lambda row: rank_of(row.flags, row.probability))


def writer_for(path: Path) -> Callable[[Sequence[Record]], bytes]:
    """Return the writer for the path's suffix. Call this before translating, since it may raise."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        _openpyxl()
    if suffix not in _WRITERS:
        raise NmtError(f"{path} must end in one of {', '.join(_WRITERS)}. Check `review`.")
    return _WRITERS[suffix]


def _openpyxl() -> Any:
    return import_extra("openpyxl", "A review as a workbook")


def _rows(records: Sequence[Record]) -> Iterator[list[Any]]:
    """Yield the header, and then the cells of each record."""
    names = list(max(records, key=len, default=[*HEADER, STAMP]))
    yield names
    for record in records:
        cells = record | {"flags": " ".join(record["flags"])}
        yield [cells.get(name, "") for name in names]


def _as_table(records: Sequence[Record], separator: str) -> bytes:
    table = io.StringIO()
    writer = csv.writer(table, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    for place, *cells in _rows(records):
        # A place such as "line 3" only looks like a date, but a file's name may start a formula.
        first = as_text_cell(place) if not place[:1].isalpha() else place
        writer.writerow([first, *(as_text_cell(c) if isinstance(c, str) else c for c in cells)])
    return table.getvalue().encode("utf-8-sig")  # Excel takes a file without a BOM for ANSI.


def _as_workbook(records: Sequence[Record]) -> bytes:
    openpyxl = _openpyxl()
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    for number, values in enumerate(_rows(records), 1):
        for column, value in enumerate(values, 1):
            cell = sheet.cell(number, column)
            cell.alignment = openpyxl.styles.Alignment(wrap_text=True, vertical="top")
            if isinstance(value, str):
                cell.value = NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", value)
                cell.data_type, cell.number_format = "s", "@"  # Otherwise "=1+1" is a formula.
            else:
                cell.value = value
    for title in sheet[1]:
        sheet.column_dimensions[title.column_letter].width = _WIDTHS.get(title.value, 12)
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


_WRITERS: dict[str, Callable[[Sequence[Record]], bytes]] = {
    ".xlsx": _as_workbook,
    ".csv": lambda records: _as_table(records, ","),
    ".tsv": lambda records: _as_table(records, "\t"),
    ".jsonl": lambda records: encode_lines(map(json_line, records)),
}
