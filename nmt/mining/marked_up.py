"""Read the prose of a file with markup, as the sentences that `translate` would give a model."""

import itertools
from collections.abc import Iterator

from nmt.documents.copier import Copier, sentences_in
from nmt.documents.file_formats import KINDS, format_of
from nmt.documents.translation_job import Job
from nmt.formats.reader import UNKNOWN_CODE
from nmt.progress import Reporter, Silent, counted


def paragraphs_of(
    name: str, data: bytes, language: str, encoding: str | None, reporter: Reporter
) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and the sentences of each paragraph, cell or cue."""
    job = Job(name, data, Copier((language, None)).choose, Silent(), encoding)
    sentences = sentences_in(job, KINDS[format_of(name, data)].read)
    if left := job.untranslated:
        reporter.warn(
            f"{name}: leaving out the text in {counted(len(left), 'place')}. The first is "
            f"{left[0].place}, where {left[0].reason}."
        )
    for place, rows in itertools.groupby(sentences, lambda row: row.place):
        yield place, [UNKNOWN_CODE.sub("{…}", row.source) for row in rows]
