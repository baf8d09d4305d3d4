"""Translate plain text, paragraph by paragraph."""

from nmt.documents.document import Document
from nmt.documents.inline_codes import Unit, written
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import PARAGRAPH, Job


def read_plain(job: Job) -> Document:
    edits = Edits(job.text())
    for paragraph in PARAGRAPH.finditer(edits.text):
        unit = Unit([paragraph[0]], edits.place(paragraph.start()))
        edits.translate(*paragraph.span(), unit, written)
    return Document(job, [edits], _count_paragraphs)


def _count_paragraphs(text: str) -> int:
    return sum(1 for _ in PARAGRAPH.finditer(text))
