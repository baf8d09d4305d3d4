"""Apply edits to a file's text. All that they do not touch comes back as it was."""

import bisect
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nmt.documents.inline_codes import Piece, Unit
from nmt.documents.markup_tree import Node, line_starts, with_attributes
from nmt.documents.pipeline import translate_units
from nmt.documents.translation_job import Job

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
        self.line_starts = line_starts(text)

    def place(self, offset: int) -> str:
        return f"line {bisect.bisect(self.line_starts, offset)}"

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append(_Edit(start, end, lambda: text))

    def set_attributes(self, node: Node, values: dict[str, str]) -> None:
        start, end = node.start, node.inner_start
        self.replace(start, end, with_attributes(self.text[start:end], values))

    def translate(self, start: int, end: int, unit: Unit, write: Writer) -> None:
        """Replace a range with the text that `write` makes from the unit's translation."""
        self.units.append(unit)
        self._edits.append(_Edit(start, end, lambda: write(self.translations[unit])))

    def translated(self, job: Job) -> str:
        """Translate the units, and return the edited text."""
        return translate_together({self: job})[0]

    def applied(self) -> str:
        """Return the edited text. Any units must already have their translations."""
        # Insertions go first, in the order they were made. An outer edit precedes those within it.
        self._edits.sort(key=lambda edit: (edit.start, edit.end > edit.start, -edit.end))
        return self.between(0, len(self.text))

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


def translate_together(texts: Mapping[Edits, Job]) -> list[str]:
    """Return the edited texts. Their jobs must share a model, which gets all the units at once."""
    model = next(iter(texts.values())).model()
    results = iter(translate_units([unit for edits in texts for unit in edits.units], model))
    for edits, job in texts.items():
        for unit, result in zip(edits.units, results, strict=False):
            edits.translations[unit] = result.pieces
            job.checked += result.checked
            for row in result.checked:
                if "empty" in row.flags:
                    job.leave(row.place, "the model wrote nothing for a sentence")
    return [edits.applied() for edits in texts]
