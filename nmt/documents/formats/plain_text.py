"""Translate plain text, paragraph by paragraph."""

from nmt.documents.inline_codes import Unit, written
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import PARAGRAPH, Job


def translate_plain(job: Job) -> bytes:
    edits = Edits(job.text())
    for paragraph in PARAGRAPH.finditer(edits.text):
        unit = Unit([paragraph[0]], edits.place(paragraph.start()))
        edits.translate(*paragraph.span(), unit, written)
    return job.encoded(edits.translated(job))
