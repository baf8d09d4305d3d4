"""Recognise a review sheet of `translate`, of which only the corrected rows count as pairs.

Each row has a stamp, with the languages and a hash of the translation as nmt wrote it.
"""

import re
from collections.abc import Callable, Sequence

from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.formats.reader import Entry, runs_backwards
from nmt.storage.files import content_hash
from nmt.text.directions import Languages

HEADER = ("place", "flags", "probability", "source", "translation")
STAMP = "draft"
_STAMP = re.compile(r"(?P<source>[^>]*)>(?P<target>[^:]*):(?P<hash>[0-9a-f]{8})")
# A spreadsheet would take such text for a formula, a number, a date or a Boolean.
_NOT_READ_AS_TEXT = re.compile(
    r"(?i)\s*[=+\-@'\d]|(true|false)$|[a-z]{3,9}\.?[ /-]\d{1,4}(,? \d{4})?$"
)


def as_text_cell(text: str) -> str:
    """Put an apostrophe before any text that a spreadsheet would convert on opening CSV or TSV."""
    return f"'{text}" if _NOT_READ_AS_TEXT.match(text) else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NOT_READ_AS_TEXT.match(cell, 1) else cell


def stamp_of(translation: str, languages: Languages) -> str:
    return f"{languages[0] or ''}>{languages[1] or ''}:{_hash(translation)}"


def _hash(translation: str) -> str:
    # A spreadsheet may drop the apostrophe, spaces and control characters on its own.
    return content_hash(re.sub(r"^'+|[\s\0-\x1f\ufffd]", "", translation))[:8]


def review_reader(
    labels: Sequence[str], config: CorpusConfig, place: str
) -> Callable[[Entry, Sequence[str]], Entry] | None:
    """Return a function that skips a row unless it is corrected, if the table is a review."""
    columns = {label.strip().casefold(): index for index, label in enumerate(labels)}
    if not columns.keys() >= {*HEADER[3:], STAMP} and not columns.keys() >= set(HEADER):
        return None
    if STAMP not in columns:
        if all(config.columns):
            return None
        raise NmtError(
            f"{place} is a review without its column {STAMP}, so its corrected rows cannot be told "
            "from the model's own. Keep only those rows, and the columns source and translation."
        )

    def judged(entry: Entry, cells: Sequence[str]) -> Entry:
        source, target, stamp = (
            cells[columns[name]] if columns[name] < len(cells) else ""
            for name in (*HEADER[3:], STAMP)
        )
        if not (found := _STAMP.fullmatch(stamp.strip())):
            return entry  # Somebody added this row.
        is_corrected = found["hash"] != _hash(target)
        entry = entry._replace(source=from_text_cell(source), target=from_text_cell(target))
        entry = entry if is_corrected else entry._replace(skipped="uncorrected")
        return entry.directed(runs_backwards(found["source"], found["target"], config))

    return judged
