"""Apply edits to a file's text. All that they do not touch comes back as it was."""

import bisect
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nmt.documents.inline import Piece, Unit
from nmt.documents.job import Job, Untranslated

Writer = Callable[[list[Piece]], str]


class _Edit(NamedTuple):
    start: int
    end: int
    new_text: Callable[[], str]


class Edits:
    def __init__(self, text: str) -> None:
        self.text = text
        self.units: list[Unit] = []
        self.translations: dict[Unit, list[Piece]] = {}
        self._edits: list[_Edit] = []
        self._being_written: set[int] = set()
        self._line_ends = [match.start() for match in re.finditer("\n", text)]

    def place(self, offset: int) -> str:
        return f"line {bisect.bisect_left(self._line_ends, offset) + 1}"

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append(_Edit(start, end, lambda: text))

    def translate(self, start: int, end: int, unit: Unit, write: Writer) -> None:
        """Replace a range with the text that `write` makes from the unit's translation."""
        self.units.append(unit)
        self._edits.append(_Edit(start, end, lambda: write(self.translations[unit])))

    def applied(self, job: Job) -> str:
        return apply_together([self], job)[0]

    def between(self, start: int, end: int) -> str:
        """Return a range of the text with its edits, such as a start tag with its new title.

        An edit within another one is left to that one's writer.
        """
        parts, index = [], bisect.bisect_left(self._edits, start, key=lambda edit: edit.start)
        while index < len(self._edits) and (edit := self._edits[index]).start <= end:
            is_within = start <= edit.start and edit.end <= end
            if is_within and index not in self._being_written:
                self._being_written.add(index)
                parts += [self.text[start : edit.start], edit.new_text()]
                self._being_written.remove(index)
                start = edit.end
            index += 1
        return "".join([*parts, self.text[start:end]])


def apply_together(texts: Sequence[Edits], job: Job) -> list[str]:
    """Apply each text's edits. All units go through the model together, which fills its batches."""
    units = [unit for each in texts for unit in each.units]
    before = len(job.checked)
    translations = dict(zip(units, job.translate(units), strict=True))
    job.untranslated += [
        Untranslated(row.place, "the model wrote nothing for a sentence")
        for row in job.checked[before:]
        if "empty" in row.flags
    ]
    for each in texts:
        each.translations = translations
        # Insertions go first, in the order they were made. An outer edit precedes those within it.
        each._edits.sort(key=lambda edit: (edit.start, edit.end > edit.start, -edit.end))
    return [each.between(0, len(each.text)) for each in texts]
