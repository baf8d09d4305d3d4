"""Read Penn-bracket trees as pairs of a sentence and its tree."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nmt.formats.reader import BLOCK_PAIRS, Block, TextFile, Unparsed
from nmt.parsing.trees import parse_all, split_trees
from nmt.progress import Reporter


def _parse(file: TextFile, found: list[tuple[int, str]]) -> Block:
    trees = [tree.plain() for tree in parse_all(found, str(file))]
    words = [" ".join(tree.words) for tree in trees]
    return Block(str(file), [line for line, _ in found], words, list(map(str, trees)))


@dataclass(frozen=True)
class Treebank:
    """This reader pairs a tree's words with the tree on one line, less traces and function tags."""

    files: Sequence[TextFile]

    def blocks(self, reporter: Reporter) -> Iterator[Unparsed]:
        for file in self.files:
            found = split_trees(file.lines())
            while block := list(itertools.islice(found, BLOCK_PAIRS)):
                yield functools.partial(_parse, file, block)
