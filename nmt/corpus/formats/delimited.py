"""TSV and CSV: find the separator, and split lines into cells."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from nmt.config import CorpusConfig
from nmt.corpus.files import TextFile
from nmt.corpus.formats.reader import Entry
from nmt.corpus.formats.table import SAMPLE_ROWS, Row, find_header, table_entries, usual_width
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.text import MAX_LINE

_LINE_BASED = ("\t", " ||| ")
_SEPARATORS = (*_LINE_BASED, ";", "|", ",")  # In a tie, the one that is rarest in prose wins.
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_LINES_IN_A_CELL = 20

Lines = Iterable[tuple[int, str]]


def read_delimited(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    lines = enumerate(file.lines(), 1)
    sample = list(itertools.islice(lines, SAMPLE_ROWS))
    separator = {"tab": "\t", "\\t": "\t"}.get(config.separator or "", config.separator)
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?', sample[0][1])):  # Excel's convention.
        separator, sample = separator or declared[1], sample[1:]
    if not any(text.strip() for _, text in sample):
        sample += itertools.islice((line for line in lines if line[1].strip()), SAMPLE_ROWS)
        if not any(text.strip() for _, text in sample):
            return
    separator = separator or _find_separator(file, sample, config)
    rows = _split(itertools.chain(sample, lines), sample, separator, file)
    yield from table_entries(rows, str(file), config, reporter)


def _find_separator(file: TextFile, sample: Sequence[tuple[int, str]], config: CorpusConfig) -> str:
    regularity = {}
    for separator in _SEPARATORS:
        try:
            rows = list(_split(sample, sample, separator, file, strict=False))
        except NmtError:
            continue
        if find_header(rows, config) is not None:
            return separator
        # Commas alone do not make a table of a file that does not claim to be one.
        if separator in _LINE_BASED or file.suffix in (".csv", ".tsv", ".psv"):
            widths = [len(cells) for _, cells in rows if any(map(str.strip, cells))]
            width = usual_width([cells for _, cells in rows])
            share = sum(n >= width if separator in _LINE_BASED else n == width for n in widths)
            regularity[separator] = share / max(1, len(widths))
    best = max(regularity.values(), default=0)
    if best < 0.5:
        raise NmtError(
            f"{file} does not look like a table: most lines have no tab, and no other separator "
            "splits them evenly. Name one with --separator. If the file holds one language, give "
            "both files, as in --train-source A --train-target B."
        )
    return next(separator for separator, share in regularity.items() if share >= 0.9 * best)


def _split(
    lines: Lines, sample: Lines, separator: str, file: TextFile, strict: bool = True
) -> Iterator[Row]:
    if separator != "\t" and len(separator) == 1:
        return _csv_rows(lines, separator, file, strict)
    return tsv_rows(lines, separator, usual_width([text.split(separator) for _, text in sample]))


def _csv_rows(lines: Lines, separator: str, file: TextFile, strict: bool) -> Iterator[Row]:
    numbers: list[int] = []  # The lines of the row being read.

    def texts() -> Iterator[str]:
        for number, text in lines:
            numbers.append(number)
            yield text.replace("\r", " ") + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    try:
        for cells in csv.reader(texts(), delimiter=separator, strict=strict, skipinitialspace=True):
            yield numbers[0], cells
            numbers.clear()
    except (csv.Error, ValueError) as error:
        raise NmtError(
            f"{file}, line {numbers[0] if numbers else 1}: {error}. In CSV, a cell that starts "
            'with a quotation mark must end with one, and double those inside it ("").'
        ) from None


def tsv_rows(lines: Lines, separator: str, width: int) -> Iterator[Row]:
    """A row is a line. Only a wholly quoted cell that completes a short row may span several."""
    remaining = iter(lines)
    ahead: collections.deque[tuple[int, str]] = collections.deque()
    while line := (ahead.popleft() if ahead else next(remaining, None)):
        number, text = line
        cells = text.split(separator)
        if '"' not in text:
            yield number, cells
            continue
        if len(cells) > width and len(merged := _quoted_cells(text, separator)) == width:
            cells = merged
        elif cells[-1].startswith('"') and cells[-1].count('"') % 2:
            ahead += itertools.islice(remaining, _LINES_IN_A_CELL - len(ahead))
            for count, (_, more) in enumerate(ahead, 1):
                text += f"\n{more}"
                if text.count(separator) >= width:
                    break
                joined = text.split(separator)
                if len(joined) == width and all(_QUOTED.fullmatch(c) for c in joined if "\n" in c):
                    cells = joined
                    for _ in range(count):
                        ahead.popleft()
                    break
        yield number, [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]


def _quoted_cells(text: str, separator: str) -> list[str]:
    """Split, but not inside a wholly quoted cell."""
    cells, start = [], 0
    while start <= len(text):
        quoted = _QUOTED.match(text, start)
        end = quoted.end() if quoted else -1
        if end != len(text) and not (quoted and text.startswith(separator, end)):
            end = found if (found := text.find(separator, start)) >= 0 else len(text)
        cells.append(text[start:end])
        start = end + len(separator)
    return cells
