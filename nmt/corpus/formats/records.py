"""JSON Lines, flat or in the form {"translation": {"en": ..., "de": ...}}, and JSON arrays."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from nmt.config.settings import CorpusConfig
from nmt.corpus.formats.columns import choose_columns, describe_guess
from nmt.corpus.formats.reader import Entry, TextFile
from nmt.corpus.formats.table import SAMPLE_ROWS
from nmt.errors import NmtError
from nmt.progress import Reporter

_REMEDY = 'Each line should be one object, such as {"en": "Yes", "de": "Ja"}.'
# Numbers stay as they are written, since they may be a text.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def read_records(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    records = ((line, _fields(value, file, line)) for line, value in _values(file))
    if not (sample := list(itertools.islice(records, SAMPLE_ROWS))):
        return
    names = list(dict.fromkeys(name for _, fields in sample for name in fields))
    rows = [[_text(fields.get(name)) or "" for name in names] for _, fields in sample]
    *columns, guessed = choose_columns(names, rows, config, str(file))
    keys = [names[index] for index in columns]
    if guessed:
        first = [rows[0][index] for index in columns]
        reporter.note(describe_guess(str(file), list(map(repr, keys)), first, config))
    for line, fields in itertools.chain(sample, records):
        source, target = (_text(fields.get(key)) for key in keys)
        if source is None or target is None:
            raise NmtError(f"{file}, line {line}: {' and '.join(keys)} must be text. {_REMEDY}")
        absent = any(fields.get(key) is None for key in keys)
        yield Entry(line, source, target, "untranslated" if absent else None)


def _values(file: TextFile) -> Iterator[tuple[int, Any]]:
    """An array is read whole, and its items are numbered in place of lines."""
    if re.match(r"\[\s*[{\[]", file.beginning()):
        yield from enumerate(_parse("\n".join(file.lines()), file, 1), 1)
        return
    for line, text in enumerate(file.lines(), 1):
        if text.strip():
            yield line, _parse(text, file, line)


def _parse(text: str, file: TextFile, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        if text.strip() == "{":
            raise NmtError(f"{file} spreads one object over several lines. {_REMEDY}") from None
        raise NmtError(
            f"{file}, line {line}, column {error.colno}: {error.msg}. {_REMEDY}"
        ) from None
    except RecursionError:
        raise NmtError(f"{file}, line {line}: nested too deeply. {_REMEDY}") from None


def _fields(value: Any, file: TextFile, line: int) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(number): item for number, item in enumerate(value, 1)}
    if not isinstance(value, dict):
        raise NmtError(f"{file}, line {line}: this is no record. {_REMEDY}")
    return inner if isinstance(inner := value.get("translation"), dict) else value


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else "" if value is None else None
