"""Penn-bracket trees, as pairs of words and tree."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nmt.corpus.formats.reader import BLOCK_PAIRS, Block, TextFile, Unparsed
from nmt.parsing.trees import parse_all, split_trees
from nmt.progress import Reporter


@dataclass(frozen=True)
class _TreeTexts:
    file: TextFile
    found: list[tuple[int, str]]

    def parsed(self) -> Block:
        trees = [tree.plain() for tree in parse_all(self.found, str(self.file))]
        words = [" ".join(tree.words) for tree in trees]
        return Block(str(self.file), [line for line, _ in self.found], words, list(map(str, trees)))


@dataclass(frozen=True)
class Treebank:
    """Each tree's words, with the tree on one line, without traces and function tags."""

    files: Sequence[TextFile]

    def blocks(self, reporter: Reporter) -> Iterator[Unparsed]:
        for file in self.files:
            found = split_trees(file.lines())
            while block := list(itertools.islice(found, BLOCK_PAIRS)):
                yield _TreeTexts(file, block)
