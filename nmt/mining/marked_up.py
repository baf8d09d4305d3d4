"""Read the prose of a file with markup, by translating it with a model that only copies.

So each format has one reader, and the sentences are those that `translate` would give a model.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nmt.documents.file_formats import KINDS, format_of
from nmt.documents.translation_job import Job
from nmt.inference.alignment import SentencePair
from nmt.inference.segments import Translation
from nmt.progress import Reporter, Silent, counted


@dataclass(frozen=True)
class _Copier:
    languages: tuple[str | None, str | None]

    def translate(self, sentences: Sequence[str]) -> list[list[Translation]]:
        return [[Translation(sentence, 0.0, [], [])] for sentence in sentences]

    def align(self, pairs: Sequence[SentencePair]) -> list[np.ndarray]:
        raise AssertionError("A sentence that comes back unchanged needs no word alignment.")


def paragraphs_of(
    name: str, data: bytes, language: str, encoding: str | None, reporter: Reporter
) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and the sentences of each paragraph, cell or cue."""
    job = Job(name, data, lambda *_stated: _Copier((language, None)), Silent(), encoding)
    KINDS[format_of(name, data)].translate(job)
    if left := job.untranslated:
        reporter.warn(
            f"{name}: leaving out the text in {counted(len(left), 'place')}. The first is "
            f"{left[0].place}, where {left[0].reason}."
        )
    for place, rows in itertools.groupby(job.checked, lambda row: row.place):
        yield place, [row.source for row in rows]
