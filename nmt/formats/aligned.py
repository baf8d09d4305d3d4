"""Read pairs from two files, one for each language."""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from nmt.errors import NmtError
from nmt.formats.keyed import KeyedLines, is_one_keyed_text, key_pattern, refuse_keys_as_text
from nmt.formats.reader import BLOCK_PAIRS, Block, TextFile, in_blocks
from nmt.formats.segments import SAMPLE_LINES, one_side
from nmt.progress import Reporter, counted


@dataclass(frozen=True)
class AlignedFiles:
    """This reader pairs sentence n of one file with sentence n of the other, or joins by keys."""

    files: tuple[TextFile, TextFile]
    languages: tuple[str, str]
    is_published: bool = False  # A benchmark's files are read line for line, as others read them.

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        sides = self._sides(reporter)
        first = [list(itertools.islice(side, SAMPLE_LINES)) for side in sides]
        sides = list(map(itertools.chain, first, sides))
        patterns = [pattern for lines in first if (pattern := key_pattern(lines))]
        if len(patterns) == 2 and not self.is_published:
            names = list(map(str, self.files))
            with KeyedLines(names) as keyed:
                if keyed.load(sides, patterns):
                    keyed.describe(reporter)
                    yield from in_blocks(keyed.pairs(), names[0])
                    for side, name in enumerate(names):
                        yield from in_blocks(keyed.unmatched(side), name)
                    return
            sides = self._sides(reporter)
        elif not self.is_published:
            self._refuse_keys(first)
        yield from self._line_for_line(sides)

    def _sides(self, reporter: Reporter) -> list[Iterator[str]]:
        return [
            one_side(file.lines(), str(file), language, reporter)
            for file, language in zip(self.files, self.languages, strict=True)
        ]

    def _refuse_keys(self, first: list[list[str]]) -> None:
        """Refuse files whose keys cannot be joined, or the model would be trained on the keys."""
        for file, other, lines in zip(self.files, self.files[::-1], first, strict=True):
            for separator in ",;" if file.suffix == ".csv" else "":
                starts = (line[:1000].replace("\r", " ") for line in lines)
                rows = (next(csv.reader([start], delimiter=separator), []) for start in starts)
                refuse_keys_as_text(str(file), (cells[:2] for cells in rows))
            if is_one_keyed_text(lines):
                raise NmtError(
                    f"The lines of {file} start with keys, but many of {other} do not. Give each "
                    "line and its translation the same key, or remove the keys."
                )

    def _line_for_line(self, sides: list[Iterator[str]]) -> Iterator[Block]:
        done = 0
        while True:
            sources, targets = (list(itertools.islice(side, BLOCK_PAIRS)) for side in sides)
            if len(sources) != len(targets):
                self._check_surplus(done, [sources, targets], sides)
                shared = min(len(sources), len(targets))
                sources, targets = sources[:shared], targets[:shared]
            if not sources:
                return
            numbers = range(done + 1, done + 1 + len(sources))
            yield Block(str(self.files[0]), numbers, sources, targets)
            done += len(sources)

    def _check_surplus(self, done: int, blocks: list[list[str]], rest: list[Iterator[str]]) -> None:
        """Refuse extra lines in one file, except for blank ones at the end, which editors add."""
        shared = min(map(len, blocks))
        # A blank line on one side of the last pair shows that the files are already misaligned.
        harmless = not shared or len({bool(block[shared - 1].strip()) for block in blocks}) == 1
        counts = [done + shared] * 2
        for side, (block, more) in enumerate(zip(blocks, rest, strict=True)):
            for line in itertools.chain(block[shared:], more):
                counts[side] += 1
                harmless &= not line.strip()
        if not harmless:
            raise NmtError(
                f"{self.files[0]} has {counted(counts[0], 'line')} but {self.files[1]} has "
                f"{counts[1]:,}. Line n of one must translate line n of the other: find where "
                "they part, or let `nmt align` pair their sentences. Only LF ends a line."
            )
