"""Rows of cells as pairs: find the header, if any, below whatever stands above it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from nmt.config.settings import CorpusConfig
from nmt.corpus.formats.columns import (
    choose_columns,
    describe_guess,
    is_header,
    is_prose,
    names_any_side,
    text_columns,
)
from nmt.corpus.formats.reader import Entry
from nmt.progress import Reporter, counted
from nmt.text.tsv import Row

SAMPLE_ROWS = 200
_HEADER_WITHIN = 6  # Rows with several cells. Further down, "English, Deutsch" is a pair.


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _wide_rows(sample: Sequence[Row]) -> list[int]:
    return [index for index, (_, cells) in enumerate(sample) if _filled(cells) > 1]


def find_header(sample: Sequence[Row], config: CorpusConfig) -> int | None:
    """The row that names both sides."""
    rows = _wide_rows(sample)[:_HEADER_WITHIN]
    headers = [index for index in rows if is_header(sample[index][1], config)]
    # A line such as "From: English, To: German" may stand above the real header.
    plain = [i for i in headers if not any(cell.strip().endswith(":") for cell in sample[i][1])]
    return next(iter(plain or headers), None)


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The fewest cells that is common, since stray separators only ever add to them."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return min((width for width, n in widths.items() if 10 * n >= widths.total()), default=2)


def _find_other_header(sample: Sequence[Row], config: CorpusConfig) -> int | None:
    """The first full row, if it names one side, or puts a word above a column of numbers."""
    if not (wide := _wide_rows(sample)):
        return None
    first, below = sample[wide[0]][1], [sample[index][1] for index in wide[1:]]
    numeric = [
        index
        for index in set(range(len(first))) - set(text_columns(below))
        if below and all(row[index : index + 1] and not is_prose(row[index]) for row in below)
    ]
    titled = any(first[index].strip() and is_prose(first[index]) for index in numeric)
    return wide[0] if titled or names_any_side(first, config) else None


def table_entries(
    rows: Iterator[Row], place: str, config: CorpusConfig, reporter: Reporter, ragged: bool = False
) -> Iterator[Entry]:
    """Unless `ragged`, a row with a cell too many is taken to have a separator in its text."""
    rows = (row for row in rows if any(map(str.strip, row[1])))
    if not (sample := list(itertools.islice(rows, SAMPLE_ROWS))):
        return
    header = find_header(sample, config)
    if header is None:
        header = _find_other_header(sample, config)
    labels = [] if header is None else sample[header][1]
    titles = next(iter(_wide_rows(sample)), 0) if header is None else header
    if titles:
        reporter.note(f"{place}: skipping {counted(titles, 'row')} above the table.")
    sample = sample[titles + bool(labels) :]
    body = [cells for _, cells in sample]
    source, target, guessed = choose_columns(labels, body, config, place)
    needed, width = max(source, target) + 1, len(labels) or usual_width(body)
    if guessed and body:
        names = [f"column {index + 1}" for index in (source, target)]
        first = body[0] + [""] * needed
        reporter.note(describe_guess(place, names, (first[source], first[target]), config))

    ragged = ragged or all(config.columns)
    # Blank surplus cells are harmless, unless a stray separator may have pushed one there.
    most = max(width, usual_width(body)) if width > needed else math.inf
    for line, cells in itertools.chain(sample, rows):
        if cells == labels:  # Files that were joined repeat their header.
            continue
        if ragged or (needed <= len(cells) <= most and not any(map(str.strip, cells[width:]))):
            cells += [""] * (needed - len(cells))
            yield Entry(line, cells[source], cells[target])
        else:
            yield Entry(line, cells[0], " | ".join(cells[1:]), "malformed")
