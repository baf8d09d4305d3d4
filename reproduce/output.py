"""Show a table on the terminal, and store it as Markdown and JSON."""

from pathlib import Path
from typing import Any

import rich.box
import rich.console
import rich.table

from nmt.storage.files import new_file
from nmt.storage.records import write_record
from nmt.text.lines import encode_lines
from reproduce.tables import Results, Table


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1e}" if value >= 1e6 else f"{value:.2f}"
    return "" if value is None else str(value)


def publish(table: Table, results: Results, stem: Path) -> None:
    header, rows = list(table.rows[0]), [list(map(_text, row.values())) for row in table.rows]
    lines = [f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]]
    with new_file(stem.with_suffix(".md")) as stream:
        notes = [f"- {note}" for note in table.notes]
        stream.write(encode_lines([f"# {table.title}", "", *lines, "", *notes]))
    write_record(stem.with_suffix(".json"), vars(table) | {"cells": results})

    shown = rich.table.Table(title=table.title, box=rich.box.SIMPLE_HEAD, collapse_padding=True)
    for name in header:
        shown.add_column(name.replace(" ", "\n"), overflow="fold")
    for row in rows:
        shown.add_row(*row)
    console = rich.console.Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 140
    console.print(shown, *table.notes, sep="\n")
