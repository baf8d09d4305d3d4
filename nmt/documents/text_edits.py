"""Apply edits to a file's text. All that they do not touch comes back as it was."""

import bisect
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from nmt.documents.inline_codes import Piece, Unit
from nmt.documents.markup_tree import Node, line_starts, with_attributes

# A writer spells a translation in its format. It returns None if the format cannot hold it.
Writer = Callable[[list[Piece]], str | None]


class _Edit(NamedTuple):
    start: int
    end: int
    new_text: Callable[[], str | None]  # None leaves the range as it is.


class Edits:
    def __init__(self, text: str, is_bilingual: bool = False) -> None:
        self.text = text
        self._is_bilingual = is_bilingual  # Each translation then stands beside its source.
        self.units: list[Unit] = []
        self.translations: dict[Unit, list[Piece]] = {}  # Any other unit keeps its source text.
        self.remembered: set[Unit] = set()  # These are translated wholly from a memory.
        self._edits: list[_Edit] = []
        self._being_written: set[int] = set()
        self.line_starts = line_starts(text)

    def place(self, offset: int) -> str:
        return f"line {bisect.bisect(self.line_starts, offset)}"

    def replace(self, start: int, end: int, text: str | Callable[[], str]) -> None:
        """Replace a range. A function is called once the units are translated."""
        self._edits.append(_Edit(start, end, text if callable(text) else lambda: text))

    def set_attributes(
        self, node: Node, values: Mapping[str, str] | Callable[[], Mapping[str, str]]
    ) -> None:
        def start_tag() -> str:
            own = values() if callable(values) else values
            return with_attributes(self.text[node.start : node.inner_start], own)

        self.replace(node.start, node.inner_start, start_tag)

    def translate(self, start: int, end: int, unit: Unit, write: Writer) -> None:
        """Replace a range with the text that `write` makes from the unit's translation."""

        def new_text() -> str | None:
            text = write(self.translations[unit]) if unit in self.translations else None
            if text is not None:
                return text
            self.translations.pop(unit, None)
            return write(list(unit.pieces)) if self._is_bilingual else None

        self.units.append(unit)
        self._edits.append(_Edit(start, end, new_text))

    def are_remembered(self, units: Iterable[Unit]) -> bool:
        return all(unit in self.remembered and unit in self.translations for unit in units)

    def applied(self) -> str:
        """Return the edited text."""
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
                if (new := edit.new_text()) is not None:
                    parts += [self.text[start : edit.start], new]
                    start = edit.end
                self._being_written.remove(index)
            index += 1
        return "".join([*parts, self.text[start:end]])
