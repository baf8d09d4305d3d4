"""Input in pieces that can be translated apart: by another process, or after an interruption."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from nmt.errors import NmtError
from nmt.storage.files import hash_text
from nmt.text.lines import name_of, read_file_blocks, read_lines

_COUNTERS = 1 << 22


@dataclass(frozen=True)
class Chunk:
    first_line: int  # Counting from 1.
    lines: Sequence[str]
    repeats: Sequence[int]  # How often each line came before, so that its samples differ.
    prefixes: Sequence[str] | None = None
    references: Sequence[str] | None = None

    def without_first(self, count: int) -> "Chunk":
        beside = (each and each[count:] for each in (self.prefixes, self.references))
        return Chunk(self.first_line + count, self.lines[count:], self.repeats[count:], *beside)


@dataclass(frozen=True)
class Input:
    """Text to translate, with the files that go with it line for line."""

    source: Path | BinaryIO
    encoding: str | None = None
    prefixes: Path | None = None
    references: Path | None = None

    @property
    def name(self) -> str:
        return name_of(self.source)

    @property
    def is_typed(self) -> bool:
        return not isinstance(self.source, Path) and self.source.isatty()

    @property
    def files(self) -> list[Path]:
        return [each for each in (self.source, self.prefixes) if isinstance(each, Path)]

    @property
    def is_on_disk(self) -> bool:
        """Then it can be read twice."""
        return isinstance(self.source, Path) and all(path.is_file() for path in self.files)

    def chunks(self, most_lines: int) -> Iterator[Chunk]:
        if self.prefixes and self.is_on_disk:
            for _ in self._read(most_lines):  # Find a wrong count now, and not after hours.
                pass
        return self._read(most_lines)

    def _read(self, most_lines: int) -> Iterator[Chunk]:
        beside = (
            read_lines(p, self.encoding) if p else None for p in (self.prefixes, self.references)
        )
        return cut_into_chunks(read_file_blocks(self.source, self.encoding), most_lines, *beside)


def cut_into_chunks(
    blocks: Iterable[Sequence[str]],
    most_lines: int,
    prefixes: Iterable[str] | None = None,
    references: Iterable[str] | None = None,
) -> Iterator[Chunk]:
    """No chunk waits for a later block, so a line from a keyboard is answered at once."""
    beside = {"prefixes": prefixes, "references": references}
    remaining = {name: iter(lines) for name, lines in beside.items() if lines is not None}
    # Lines may share a counter. That keeps memory fixed, and only gives one of them another sample.
    counters, first_line = np.zeros(_COUNTERS, np.uint32), 1
    for block in blocks:
        for start in range(0, len(block), most_lines):
            lines, repeats = block[start : start + most_lines], []
            for line in lines:
                place = hash_text(line) % _COUNTERS
                repeats.append(int(counters[place]))
                counters[place] += 1
            taken = {
                name: list(itertools.islice(rest, len(lines))) for name, rest in remaining.items()
            }
            for name, own in taken.items():
                if len(own) < len(lines):
                    raise NmtError(
                        f"There are fewer {name} than lines of input. Give one for each."
                    )
            yield Chunk(first_line, lines, repeats, **taken)
            first_line += len(lines)
    for name, rest in remaining.items():
        if any(rest):
            raise NmtError(f"There are more {name} than lines of input. Give one for each.")
