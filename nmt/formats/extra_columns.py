"""Read what a table says about each pair besides its two texts."""

import contextlib
from collections.abc import Callable, Sequence

from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError, suggest
from nmt.formats.reader import Entry, Link
from nmt.formats.review import from_text_cell, review_reader

DOUBTFUL = 0.8  # `nmt align` marks a link as doubtful if its score is lower than this.


def extras_reader(
    labels: Sequence[str], texts: Sequence[int], config: CorpusConfig, place: str
) -> Callable[[Entry, Sequence[str]], Entry] | None:
    """Return a function that adds a row's link and extra cells to its entry, if it has any.

    `labels` is the table's header, and `texts` has the indices of the source and the target.
    """
    columns = {label.strip().casefold(): n for n, label in enumerate(labels) if n not in texts}
    wanted = [_index_of(name, columns, place) for name in config.extra_columns]
    document = columns.get("document")
    # The scores of other tools may be on any scale.
    score = columns.get("score") if "source_sentences" in columns else None

    judged = review_reader(labels, config, place)

    def completed(entry: Entry, cells: Sequence[str]) -> Entry:
        link = Link()
        if judged:
            entry = judged(entry, cells)
        elif "source_sentences" in columns:  # `align` guards its cells as a review does.
            source, target = map(from_text_cell, (entry.source, entry.target))
            entry = entry._replace(source=source, target=target)
        with contextlib.suppress(IndexError, ValueError):  # A row that was added may lack them.
            if document is not None:
                link = Link(cells[document].strip())
            if score is not None:  # A spreadsheet may have saved it with a decimal comma.
                link = link._replace(is_doubtful=float(cells[score].replace(",", ".")) < DOUBTFUL)
        extra = tuple(" ".join(cells[n].split()) if n < len(cells) else "" for n in wanted)
        return entry._replace(link=link, extra=extra)

    return completed if wanted or judged or document is not None else None


def _index_of(name: str, columns: dict[str, int], place: str) -> int:
    if (index := columns.get(name.strip().casefold())) is None:
        remedy = suggest(name, columns) if columns else "Give it a header that names its columns."
        raise NmtError(f"{place} has no extra column {name}. {remedy}")
    return index
