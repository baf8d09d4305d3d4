"""Split TSV or CSV into rows, and find the header and the pairs in the rows of any table."""

import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from nmt import limits
from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.formats.columns import (
    CHOOSE,
    CODE_CELL,
    choose_columns,
    describe_guess,
    is_header,
    is_prose,
    language_columns,
    names_another_pair,
    names_any_side,
    text_columns,
)
from nmt.formats.extra_columns import extras_reader
from nmt.formats.keyed import refuse_keys_as_text
from nmt.formats.reader import Entry, TextFile
from nmt.progress import Reporter, counted
from nmt.text.languages import PLACEHOLDERS, language_of
from nmt.text.tsv import Lines, Row, tsv_rows

SAMPLE_ROWS = 200
# A header is among this many first multi-cell rows. Further down, "English, Deutsch" is a pair.
_HEADER_WITHIN = 6
_LINE_BASED = ("\t", " ||| ")
_SEPARATORS = (*_LINE_BASED, ";", "|", ",")  # In a tie, the one that is rarest in prose wins.


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _wide_rows(sample: Sequence[Row]) -> list[int]:
    return [index for index, (_, cells) in enumerate(sample) if _filled(cells) > 1]


def find_header(sample: Sequence[Row], config: CorpusConfig) -> int | None:
    """Return the index of the row that names both sides, or None."""
    rows = _wide_rows(sample)[:_HEADER_WITHIN]
    headers = [index for index in rows if is_header(sample[index][1], config)]
    headers = [i for i in headers if not _is_like_the_rest(sample[i][1], sample, config)]
    # A line such as "From: English, To: German" may stand above the real header.
    plain = [i for i in headers if not any(cell.strip().endswith(":") for cell in sample[i][1])]
    return next(iter(plain or headers), None)


def _is_like_the_rest(first: Sequence[str], sample: Sequence[Row], config: CorpusConfig) -> bool:
    """Return whether `first` names languages only as every row does, and so is not a header."""
    by_row = language_columns([cells for _, cells in sample if len(cells) > 1], config)
    return by_row is not None and all(
        CODE_CELL.fullmatch(code) and language_of(code) not in PLACEHOLDERS
        for code in by_row.of(first)
    )


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """Return the smallest common number of cells, since stray separators only ever add cells."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return min((width for width, n in widths.items() if 10 * n >= widths.total()), default=2)


def _find_other_header(sample: Sequence[Row], config: CorpusConfig) -> int | None:
    """Return the first multi-cell row's index if it names a side or heads a column of numbers."""
    if not (wide := _wide_rows(sample)):
        return None
    first, below = sample[wide[0]][1], [sample[index][1] for index in wide[1:]]
    numeric = [
        index
        for index in set(range(len(first))) - set(text_columns(below))
        if below and all(index < len(row) and not is_prose(row[index]) for row in below)
    ]
    if _is_like_the_rest(first, sample, config):
        return None
    titled = any(first[index].strip() and is_prose(first[index]) for index in numeric)
    return wide[0] if titled or names_any_side(first, config) else None


def table_entries(
    rows: Iterator[Row],
    place: str,
    config: CorpusConfig,
    reporter: Reporter,
    ragged: bool = False,
    terms: bool = False,
) -> Iterator[Entry]:
    """Yield a table's entries. Unless `ragged`, an extra cell marks its row as malformed.

    Such a row is taken to have a separator in its text. In a list of `terms`, a first row such as
    "source, Quelle" is a pair, and not half a header.
    """
    rows = (row for row in rows if any(map(str.strip, row[1])))
    if not (sample := list(itertools.islice(rows, SAMPLE_ROWS))):
        return
    header = find_header(sample, config)
    are_two_terms = terms and usual_width([cells for _, cells in sample]) == 2
    if header is None and (not are_two_terms or names_another_pair(sample[0][1], config)):
        header = _find_other_header(sample, config)
    labels = [] if header is None else sample[header][1]
    titles = next(iter(_wide_rows(sample)), 0) if header is None else header
    if titles:
        reporter.note(f"{place}: skipping {counted(titles, 'row')} above the table.")
    sample = sample[titles if header is None else header + 1 :]
    body = [cells for _, cells in sample]
    source, target, guessed, by_row = choose_columns(labels, body, config, place)
    needed = max(source, target) + 1
    width = len(labels) or max(needed, usual_width(body))
    if guessed and not terms:
        pairs = ((cells[source], cells[target]) for cells in body if len(cells) >= needed)
        refuse_keys_as_text(place, pairs, f" {CHOOSE}")
    if guessed and body and not (terms and width == 2):
        names = [f"column {index + 1}" for index in (source, target)]
        first = body[0] + [""] * needed
        guess = describe_guess(place, names, (first[source], first[target]), config)
        reporter.note(guess.removesuffix(f" {CHOOSE}") if terms else guess)

    with_extras = None if terms else extras_reader(labels, (source, target), config, place)
    ragged = ragged or all(config.columns)
    # Blank surplus cells are harmless, unless a stray separator may have pushed one there.
    most = max(width, usual_width(body)) if width > needed else math.inf
    for line, cells in itertools.chain(sample, rows):
        if cells == labels:  # Files that were joined repeat their header.
            continue
        if ragged or (needed <= len(cells) <= most and not any(map(str.strip, cells[width:]))):
            cells += [""] * (needed - len(cells))
            entry = Entry(line, cells[source], cells[target])
            entry = with_extras(entry, cells) if with_extras else entry
            yield by_row.directed(entry, cells, config) if by_row else entry
        else:
            yield Entry(line, cells[0], " | ".join(cells[1:]), "malformed")


def read_delimited(
    file: TextFile, config: CorpusConfig, reporter: Reporter, terms: bool = False
) -> Iterator[Entry]:
    lines = enumerate(file.lines(), 1)
    sample = list(itertools.islice(lines, SAMPLE_ROWS))
    separator = {"tab": "\t", "\\t": "\t"}.get(config.separator or "", config.separator)
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?', sample[0][1])):  # Excel reads sep= too.
        separator, sample = separator or declared[1], sample[1:]
    if not any(text.strip() for _, text in sample):
        sample += itertools.islice((line for line in lines if line[1].strip()), SAMPLE_ROWS)
        if not any(text.strip() for _, text in sample):
            return
    separator = separator or _find_separator(file, sample, config)
    rows = _split(itertools.chain(sample, lines), sample, separator, file)
    has_notes = terms and separator == "\t"  # Some of a glossary's rows may go on with a note.
    yield from table_entries(rows, str(file), config, reporter, has_notes, terms)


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
    numbers: list[int] = []  # These are the line numbers of the row being read.

    def texts() -> Iterator[str]:
        for number, text in lines:
            numbers.append(number)
            yield text.replace("\r", " ") + "\n"

    usual_limit = csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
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
