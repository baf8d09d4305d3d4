"""Input in pieces that can be translated apart: by another process, or after an interruption."""

import collections
import io
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from nmt.corpus.hashes import hash_text
from nmt.errors import NmtError
from nmt.text import read_blocks, read_file_blocks, read_lines

_STDIN = Path("-")
_COUNTERS = 1 << 22


@dataclass(frozen=True)
class Chunk:
    first_line: int  # Counting from 1.
    lines: Sequence[str]
    repeats: Sequence[int]  # How often each line came before, so that its samples differ.
    prefixes: Sequence[str] | None = None
    references: Sequence[str] | None = None


@dataclass(frozen=True)
class Input:
    """Text to translate, with the files that go with it line for line."""

    source: Path  # - is stdin.
    encoding: str | None = None
    prefixes: Path | None = None
    references: Path | None = None

    @property
    def name(self) -> str:
        return "stdin" if self.source == _STDIN else str(self.source)

    @property
    def is_typed(self) -> bool:
        return self.source == _STDIN and sys.stdin.isatty()

    @property
    def is_on_disk(self) -> bool:
        """Then it can be read twice."""
        return self.source != _STDIN and all(p.is_file() for p in (self.source, self.prefixes) if p)

    def chunks(self, most_lines: int) -> Iterator[Chunk]:
        if self.prefixes and self.is_on_disk:  # Find a wrong count now, and not after hours.
            collections.deque(self._read(most_lines), maxlen=0)
        return self._read(most_lines)

    def _read(self, most_lines: int) -> Iterator[Chunk]:
        blocks = read_file_blocks(self.source, self.encoding)
        if self.source == _STDIN:
            blocks = read_blocks(
                cast(io.BufferedIOBase, sys.stdin.buffer), self.name, self.encoding
            )
        beside = (
            read_lines(p, self.encoding) if p else None for p in (self.prefixes, self.references)
        )
        return cut_into_chunks(blocks, most_lines, *beside)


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
                repeats.append(int(counters[place := hash_text(line) % _COUNTERS]))
                counters[place] += 1
            taken = {
                name: list(itertools.islice(rest, len(lines))) for name, rest in remaining.items()
            }
            for name in (name for name in taken if len(taken[name]) < len(lines)):
                raise NmtError(f"There are fewer {name} than lines of input. Give one for each.")
            yield Chunk(first_line, lines, repeats, **taken)
            first_line += len(lines)
    for name in (name for name, rest in remaining.items() if any(rest)):
        raise NmtError(f"There are more {name} than lines of input. Give one for each.")
