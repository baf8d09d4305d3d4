"""Read what a table of aligned sentences says about each pair, besides its two texts."""

import contextlib
from collections.abc import Callable, Sequence

from nmt.formats.reader import Link

DOUBTFUL = 0.8  # `nmt align` marks a link as doubtful if its score is lower than this.


def link_reader(
    labels: Sequence[str], texts: Sequence[int]
) -> Callable[[Sequence[str]], Link] | None:
    """Return a function from a row's cells to its link, or None if no column names a document."""
    columns = {label.strip().casefold(): n for n, label in enumerate(labels) if n not in texts}
    if "document" not in columns:
        return None
    # The scores of other tools may be on any scale.
    score = columns.get("score") if "source_sentences" in columns else None

    def link_of(cells: Sequence[str]) -> Link:
        link = Link()
        with contextlib.suppress(IndexError, ValueError):  # A row that was added may lack them.
            link = Link(cells[columns["document"]].strip())
            if score is not None:  # A spreadsheet may have saved it with a decimal comma.
                link = link._replace(is_doubtful=float(cells[score].replace(",", ".")) < DOUBTFUL)
        return link

    return link_of
