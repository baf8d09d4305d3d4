"""TSV and CSV: find the separator, and split lines into cells."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence

from nmt.config.settings import CorpusConfig
from nmt.corpus.formats.reader import Entry, TextFile
from nmt.corpus.formats.table import SAMPLE_ROWS, find_header, table_entries, usual_width
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.text.lines import MAX_LINE
from nmt.text.tsv import Lines, Row, tsv_rows

_LINE_BASED = ("\t", " ||| ")
_SEPARATORS = (*_LINE_BASED, ";", "|", ",")  # In a tie, the one that is rarest in prose wins.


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
            "splits them evenly. Name one with `corpus.separator`. If the file holds one "
            "language, give both files, as `corpus.train_source` and `corpus.train_target`."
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

    usual_limit = csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    try:
        for cells in csv.reader(texts(), delimiter=separator, strict=strict, skipinitialspace=True):
            yield numbers[0], cells
            numbers.clear()
    except (csv.Error, ValueError) as error:
        raise NmtError(
            f"{file}, line {numbers[0] if numbers else 1}: {error}. In CSV, a cell that starts "
            'with a quotation mark must end with one, and double those inside it ("").'
        ) from None
    finally:
        csv.field_size_limit(usual_limit)
