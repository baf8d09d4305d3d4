"""Read files as sentence pairs."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nmt.corpus.files import TextFile
from nmt.corpus.trees import parse_all, split_trees
from nmt.errors import NmtError
from nmt.progress import counted

BLOCK_PAIRS = 5000
_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.IGNORECASE | re.DOTALL)


class Block(NamedTuple):
    """Some pairs, and where they were found."""

    file: str
    lines: Sequence[int]
    sources: Sequence[str]
    targets: Sequence[str]

    def parsed(self) -> "Block":
        return self


class Unparsed(Protocol):
    """What a reader yields. The slow part of reading is left to `parsed`, for a worker to do."""

    def parsed(self) -> Block: ...


class Reader(Protocol):
    @property
    def files(self) -> Sequence[TextFile]: ...

    def blocks(self) -> Iterator[Unparsed]: ...


@dataclass(frozen=True)
class AlignedFiles:
    """Sentence n of one file with sentence n of the other."""

    files: tuple[TextFile, TextFile]

    def blocks(self) -> Iterator[Block]:
        sides, done = [_sentences(file) for file in self.files], 0
        while True:
            sources, targets = (list(itertools.islice(side, BLOCK_PAIRS)) for side in sides)
            if len(sources) != len(targets):
                source_count, target_count = (
                    done + len(block) + sum(1 for _ in rest)
                    for block, rest in zip((sources, targets), sides, strict=True)
                )
                raise NmtError(
                    f"{self.files[0]} has {counted(source_count, 'line')} but {self.files[1]} has "
                    f"{target_count:,}. Line n of one must translate line n of the other: find "
                    "where they part, or look for blank lines at the end. Only LF ends a line."
                )
            if not sources:
                return
            numbers = range(done + 1, done + 1 + len(sources))
            yield Block(self.files[0].name, numbers, sources, targets)
            done += len(sources)


def _sentences(file: TextFile) -> Iterator[str]:
    is_sgml = file.name.removesuffix(".gz").endswith(".sgm")
    return _segments(file) if is_sgml else file.lines()


def _segments(file: TextFile) -> Iterator[str]:
    """WMT's SGML is not XML: it has bare ampersands and no entities, so nothing is unescaped."""
    text = "\n".join(file.lines())
    segments = _SEGMENT.findall(text)
    if len(segments) != len(re.findall(r"<seg\b", text, re.IGNORECASE)):
        raise NmtError(f"{file} has a <seg> without its </seg>. Mend it, or fetch it again.")
    return (segment.strip().replace("\n", " ") for segment in segments)


@dataclass(frozen=True)
class _TreeTexts:
    file: TextFile
    found: list[tuple[int, str]]

    def parsed(self) -> Block:
        trees = [tree.plain() for tree in parse_all(self.found, str(self.file))]
        words = [" ".join(tree.words) for tree in trees]
        return Block(self.file.name, [line for line, _ in self.found], words, list(map(str, trees)))


@dataclass(frozen=True)
class Treebank:
    """Each tree's words, with the tree on one line, without traces and function tags."""

    files: Sequence[TextFile]

    def blocks(self) -> Iterator[Unparsed]:
        for file in self.files:
            found = split_trees(file.lines())
            while block := list(itertools.islice(found, BLOCK_PAIRS)):
                yield _TreeTexts(file, block)
