"""Read the prose of a file with markup, by translating it with a model that only copies.

So each format has one reader, and the sentences are those that `translate` would give a model.
"""

from collections.abc import Callable, Sequence

import numpy as np

from nmt.documents.document import Document, translate_documents
from nmt.documents.pipeline import Checked
from nmt.documents.translation_job import Job
from nmt.inference.alignment import SentencePair, along_the_diagonal
from nmt.inference.segments import Translation
from nmt.text.directions import Languages


class Copier:
    """This model returns its input, and takes note of the language that a file states."""

    def __init__(self, languages: Languages) -> None:
        self.languages = languages
        self.stated: str | None = None

    def translate(self, sentences: Sequence[str]) -> list[list[Translation]]:
        return [[Translation(sentence, 0.0, [], [])] for sentence in sentences]

    def align(self, pairs: Sequence[SentencePair]) -> list[np.ndarray]:
        return list(map(along_the_diagonal, pairs))

    def choose(self, source: str | None, _target: str | None) -> "Copier":
        self.stated = source
        return self


def sentences_in(job: Job, read: Callable[[Job], Document]) -> list[Checked]:
    """Return a row for each sentence of the file. The job's model must be a `Copier`."""
    translate_documents([document := read(job)])
    return [row for rows in document.checked.values() for row in rows]
