"""A parser's target side has one id for each symbol of a linearised tree."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nmt.parsing.linearise import build_tree, is_bracket, linearise
from nmt.parsing.trees import NO_TAG
from nmt.text.lines import encode_lines, read_lines
from nmt.tokenizers.base import SPECIAL_PIECES, Tokenizer


class TreeTokenizer(Tokenizer):
    kind = "tree"
    pad_id, unk_id, start_id, eos_id = range(len(SPECIAL_PIECES))

    def __init__(self, symbols: Sequence[str]) -> None:
        self._symbols = list(symbols)
        self._ids = {symbol: index for index, symbol in enumerate(symbols)}
        self.size = len(symbols)

    @classmethod
    def learn(cls, trees: Iterable[str], with_tags: bool) -> Self:
        seen = {symbol for tree in trees for symbol in linearise(tree)}
        kept = {symbol for symbol in seen if with_tags or is_bracket(symbol)}
        return cls([*SPECIAL_PIECES, *sorted({NO_TAG, *kept})])

    @classmethod
    def load(cls, paths: Sequence[Path]) -> Self:
        return cls(list(read_lines(paths[0])))

    def files(self) -> dict[str, bytes]:
        return {"symbols.txt": encode_lines(self._symbols)}

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        def id_of(symbol: str) -> int:
            return self._ids.get(symbol, self.unk_id if is_bracket(symbol) else self._ids[NO_TAG])

        return [list(map(id_of, linearise(line))) for line in lines]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.labels(ids))

    def labels(self, ids: Sequence[int]) -> list[str]:
        return [self._symbols[index] for index in ids]

    @cached_property
    def brackets(self) -> NDArray[np.int64]:
        signs = {"(": 1, ")": -1}
        return np.array(
            [signs[s[0]] * self._ids[f"({s[1:]}"] if is_bracket(s) else 0 for s in self._symbols]
        )

    def as_source(self, line: str) -> str:
        """Return the line with its brackets spelt, and its words spaced, as in a treebank."""
        return " ".join(line.replace("(", "-LRB-").replace(")", "-RRB-").split())

    def finish(self, output: str, source: str) -> str:
        return str(build_tree(output.split(), self.as_source(source).split()))

    @property
    def banned_ids(self) -> list[int]:
        return [self.pad_id, self.unk_id, self.start_id]
