"""Write pairs as an ordinary table, which `prepare` and other tools read."""

import json
from collections.abc import Sequence

from nmt.formats.review import as_text_cell
from nmt.mining.bitext import Pair
from nmt.text.lines import encode_lines

SUFFIXES = (".tsv", ".jsonl")


def table_bytes(pairs: Sequence[Pair], suffix: str) -> bytes:
    if suffix == ".jsonl":
        return encode_lines(json.dumps(pair._asdict(), ensure_ascii=False) for pair in pairs)
    return encode_lines("\t".join(map(_cell, row)) for row in [Pair._fields, *pairs])


def _cell(value: object) -> str:
    """Quote a cell only if readers would otherwise take its own quotation marks for quoting."""
    text = " ".join(map(str, value) if isinstance(value, list) else str(value).split())
    # A spreadsheet would take such a text for a formula. `prepare` takes the apostrophe off again.
    text = as_text_cell(text) if isinstance(value, str) and text.startswith((*"=+-@'",)) else text
    return '"{}"'.format(text.replace('"', '""')) if text.startswith('"') else text
