"""Read JSON and Parquet records, flat or in the form {"translation": {"en": ..., "de": ...}}."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from nmt import limits
from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError, first_line, import_extra
from nmt.formats.columns import CHOOSE, choose_columns, describe_guess
from nmt.formats.extra_columns import extras_reader
from nmt.formats.keyed import AS_KEYED_FILES, refuse_keys_as_text
from nmt.formats.reader import BLOCK_PAIRS, Entry, TextFile
from nmt.formats.table import SAMPLE_ROWS
from nmt.progress import Reporter
from nmt.text.lines import decode_blocks

_REMEDY = 'Each line should be one object, such as {"en": "Yes", "de": "Ja"}.'
# A file is one JSON value if it starts with an array or with an object that goes beyond its first
# line, or if its only line has something nested.
_ONE_VALUE = re.compile(r"\[\s*[{\[]|\{([^\n]*[\[{,])?\s*\n|\{(?=[^\n]*[\[{])[^\n]*+\s*\Z")
# Numbers stay as they are written, since they may be a text.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def read_records(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    return _entries(_values(file), file, config, reporter)


def read_parquet(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    """Yield the entries of a Parquet file, with row numbers in place of line numbers."""
    with file.seekable() as stream:
        parquet = import_extra("pyarrow.parquet", f"Reading {file}")
        try:
            batches = parquet.ParquetFile(stream, buffer_size=1 << 20).iter_batches(BLOCK_PAIRS)
            rows = (row for batch in batches for row in batch.to_pylist())
            yield from _entries(enumerate(rows, 1), file, config, reporter)
        except (OSError, ValueError, NotImplementedError) as error:
            raise NmtError(
                f"{file} is not a whole Parquet file ({first_line(error)}). Fetch it again."
            ) from None


def _entries(
    values: Iterator[tuple[int, Any]], file: TextFile, config: CorpusConfig, reporter: Reporter
) -> Iterator[Entry]:
    records = ((line, _fields(value, file, line, config.extra_columns)) for line, value in values)
    if not (sample := list(itertools.islice(records, SAMPLE_ROWS))):
        return
    names = list(dict.fromkeys(name for _, fields in sample for name in fields))
    rows = [[_text(fields.get(name)) or "" for name in names] for _, fields in sample]
    chosen = choose_columns(names, rows, config, str(file))
    columns, by_row = (chosen.source, chosen.target), chosen.by_row
    keys = [names[index] for index in columns]
    if chosen.is_guess:
        if len(rows) == 1 and len(names) > 2:  # A program's messages are stored like this.
            raise NmtError(f"{file} is one object of texts by key, not pairs. {AS_KEYED_FILES}")
        pairs = ([row[index] for index in columns] for row in rows)
        refuse_keys_as_text(str(file), pairs, f" {CHOOSE}")
        first = [rows[0][index] for index in columns]
        reporter.note(describe_guess(str(file), list(map(repr, keys)), first, config))
    with_extras = extras_reader(names, columns, config, str(file))
    for line, fields in itertools.chain(sample, records):
        source, target = (_text(fields.get(key)) for key in keys)
        if source is None or target is None:
            raise NmtError(f"{file}, line {line}: {' and '.join(keys)} must be text. {_REMEDY}")
        absent = any(fields.get(key) is None for key in keys)
        entry = Entry(line, source, target, "untranslated" if absent else None)
        if with_extras:
            entry = with_extras(entry, [_as_cell(fields.get(name)) for name in names])
        if by_row:
            entry = by_row.directed(entry, [_text(fields.get(n)) or "" for n in names], config)
        yield entry


def _values(file: TextFile) -> Iterator[tuple[int, Any]]:
    """Yield each JSON record with its line. In a file of one value, count records, not lines."""
    if _ONE_VALUE.match(file.beginning()):
        yield from enumerate(_items(_parse(_whole(file), file, 1)), 1)
        return
    for line, text in enumerate(file.lines(), 1):
        if text.strip():
            yield line, _parse(text, file, line)


def _whole(file: TextFile) -> str:
    blocks, size = [], 0
    with file.open() as stream:
        for block in decode_blocks(stream, str(file), file.encoding):
            blocks.append(block)
            if (size := size + len(block)) > limits.JSON_CHARACTERS:
                raise NmtError(f"{file} is over {limits.JSON_CHARACTERS:,} characters. {_REMEDY}")
    return "".join(blocks).lstrip("\ufeff")


def _items(value: Any) -> list[Any]:
    """Return the records of an array, which may be wrapped as in {"version": 1, "data": [...]}."""
    if isinstance(value, list):
        return value
    if isinstance(names := value.get("columns"), list) and isinstance(value.get("data"), list):
        rows = (row for row in value["data"] if isinstance(row, list))  # pandas calls this "split".
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if len(value) > 1 and all(isinstance(each, dict) and "0" in each for each in value.values()):
        # This is pandas's default layout.
        value = {name: list(cells.values()) for name, cells in value.items()}
    lists = [each for each in value.values() if isinstance(each, list) and each]
    if len(of_records := [each for each in lists if isinstance(each[0], dict | list)]) == 1:
        return of_records[0]
    if len(lists) == len(value) and len(set(map(len, lists))) == 1:  # Each list is a column.
        return [dict(zip(value, row, strict=True)) for row in zip(*lists, strict=True)]
    return [value]


def _parse(text: str, file: TextFile, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        if error.msg == "Extra data" and error.lineno > 1:
            raise NmtError(f"{file} spreads each object over several lines. {_REMEDY}") from None
        raise NmtError(
            f"{file}, line {line}, column {error.colno}: {error.msg}. {_REMEDY}"
        ) from None
    except RecursionError:
        raise NmtError(f"{file}, line {line}: the JSON is nested too deeply. {_REMEDY}") from None


def _fields(value: Any, file: TextFile, line: int, extra: Sequence[str]) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(number): item for number, item in enumerate(value, 1)}
    if not isinstance(value, dict):
        raise NmtError(f"{file}, line {line}: this is no record. {_REMEDY}")
    if not isinstance(inner := value.get("translation"), dict):
        return value
    if set(inner) == {"language", "translation"} and isinstance(inner["language"], list):
        return dict(zip(inner["language"], inner["translation"] or (), strict=False))
    return inner | {name: value[name] for name in extra if name in value}


def _as_cell(value: Any) -> str:
    """Write any value as a table would hold it. A list, such as of labels, gets spaces."""
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else str(value)


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else "" if value is None else None
