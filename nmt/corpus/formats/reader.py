"""What every format yields: blocks of pairs, each with the line where it was found."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nmt.config import CorpusConfig
from nmt.corpus.files import TextFile
from nmt.errors import NmtError
from nmt.languages import closeness
from nmt.progress import Reporter
from nmt.text import MAX_LINE

BLOCK_PAIRS = 5000
_BLOCK_CHARACTERS = 1 << 21  # Ends a block early, so that long texts do not fill the memory.
_LINE_BREAK = re.compile(r"[\r\n]")


class Block(NamedTuple):
    file: str
    lines: Sequence[int]
    sources: Sequence[str]
    targets: Sequence[str]
    skipped: Mapping[int, str] = {}  # By index: why the file itself says that this is no pair.

    def parsed(self) -> "Block":
        return self


class Unparsed(Protocol):
    """What a reader yields. The slow part of reading is left to `parsed`, for a worker to do."""

    def parsed(self) -> Block: ...


class Reader(Protocol):
    @property
    def files(self) -> Sequence[TextFile]: ...

    def blocks(self, reporter: Reporter) -> Iterator[Unparsed]: ...


class Entry(NamedTuple):
    line: int
    source: str
    target: str
    skipped: str | None = None  # A key of `cleaning.REASONS`.
    part: str = ""  # The sheet, in a workbook.

    def swapped(self) -> "Entry":
        return self._replace(source=self.target, target=self.source)


Format = Callable[[TextFile, CorpusConfig, Reporter], Iterator[Entry]]


@dataclass(frozen=True)
class BilingualFile:
    """One file that holds both languages."""

    files: tuple[TextFile]
    entries: Format
    config: CorpusConfig

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        (file,) = self.files
        entries = self.entries(file, self.config, reporter)
        for part, of_part in itertools.groupby(entries, lambda entry: entry.part):
            origin = f"{file}[{part}]" if part else str(file)
            while taken := _take_block(of_part, origin):
                lines, sources, targets, reasons, _ = zip(*taken, strict=True)
                skipped = {index: reason for index, reason in enumerate(reasons) if reason}
                sides = (list(map(one_line, side)) for side in (sources, targets))
                yield Block(origin, lines, next(sides), next(sides), skipped)


def _take_block(entries: Iterator[Entry], origin: str) -> list[Entry]:
    taken, size = [], 0
    for entry in itertools.islice(entries, BLOCK_PAIRS):
        taken.append(entry)
        if (size := size + len(entry.source) + len(entry.target)) > _BLOCK_CHARACTERS:
            if max(len(entry.source), len(entry.target)) > MAX_LINE:
                raise NmtError(
                    f"{origin}, line {entry.line}: a text has over {MAX_LINE:,} characters. "
                    "Split it into sentences."
                )
            break
    return taken


def one_line(text: str) -> str:
    """Each line break, with the indentation around it, becomes one space."""
    if "\n" not in text and "\r" not in text:
        return text
    return " ".join(filter(None, map(str.strip, _LINE_BREAK.split(text))))


def translated(line: int, source: str, target: str, doubt: str | None = None) -> Entry:
    """An entry of a translation tool's file, where a blank side means work still to do."""
    return Entry(
        line, source, target, doubt if source.strip() and target.strip() else "untranslated"
    )


def runs_backwards(source: str, target: str, config: CorpusConfig) -> bool | None:
    """For the languages that a file states, either of which may be blank. None: they are others."""
    fits = []
    for wanted in (config.languages, config.languages[::-1]):
        stated = [(ours, code) for ours, code in zip(wanted, (source, target), strict=True) if code]
        ranks = [closeness(ours, code) for ours, code in stated]
        fits.append(1 + sum(ranks) if all(ranks) else 0)
    return fits[1] > fits[0] if any(fits) else None
