"""Give each token of a source the labels of its word, which are called its factors.

The labels travel within the token's id: each adds a multiple of the vocabulary's size to it. So
batches, kernels and caches need no further input, and only the model's embedding takes them apart.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nmt.data.token_files import Ints, Sentences
from nmt.errors import NmtError
from nmt.text.directions import listed
from nmt.text.pieces import SPACE_MARK
from nmt.tokenizers.base import Tokenizer

Given = TypeVar("Given")
Labels = Mapping[str, Sequence[str]]  # Each factor has its labels. They are numbered from 1.

MOST_IDS = 2**31


def strides_of(labels: Labels, vocabulary_size: int) -> list[int]:
    """Return what one step of each factor's label adds to an id, and then the number of all ids."""
    sizes = (len(own) + 1 for own in labels.values())
    return list(itertools.accumulate(sizes, int.__mul__, initial=vocabulary_size))


def in_order(labels: Labels, given: Mapping[str, Given]) -> list[Given]:
    """Sort what a caller gives for each factor as the model lists them, or refuse it."""
    if given.keys() != labels.keys():
        has = f"needs the source factors {listed(labels)}" if labels else "has no source factors"
        raise NmtError(f"The model {has}. Check `factors`.")
    return [given[name] for name in labels]


def with_factors(ids: Sequence[int], added: Sequence[int]) -> list[int]:
    """Add one source's factors to its ids. Language tokens before its text have none."""
    first = len(ids) - len(added)
    return [*ids[:first], *map(int.__add__, ids[first:], added)]


def marks_words(tokenizer: Tokenizer) -> bool:
    """Tell whether the pieces show where each word starts, as SentencePiece's do."""
    pieces = tokenizer.pieces(tokenizer.encode(["a , b"])[0])
    return tokenizer.takes_raw_text and sum(piece.startswith(SPACE_MARK) for piece in pieces) == 3


@dataclass(frozen=True)
class Factors:
    labels: Labels
    tokenizer: Tokenizer

    @functools.cached_property
    def _steps(self) -> list[dict[str, int]]:
        strides = strides_of(self.labels, self.tokenizer.size)
        return [
            {label: number * stride for number, label in enumerate(own, 1)}
            for own, stride in zip(self.labels.values(), strides, strict=False)
        ]

    @functools.cached_property
    def _kinds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Mark the pieces that start with a space, those that are only one, and tags or ends."""
        tokenizer = self.tokenizer
        pieces = np.array(tokenizer.pieces(range(tokenizer.size)))
        is_apart = np.zeros(len(pieces), bool)
        is_apart[[tokenizer.eos_id, *(ids[-1] for ids in tokenizer.encode(tokenizer.tags))]] = True
        return np.char.startswith(pieces, SPACE_MARK), pieces == SPACE_MARK, is_apart

    def of_one(self, ids: Sequence[int], cells: Sequence[str]) -> list[int]:
        """Return what the factors add to each id of one source, which has no end token."""
        source = Sentences.from_lists([ids], self.tokenizer.eos_id)
        return self.added_to(source, [[cell] for cell in cells])[:-1].tolist()

    def added_to(self, sources: Sentences, cells: Sequence[Sequence[str]]) -> Ints:
        """Return what the factors add to each id. `cells` has each factor's cell of each source.

        A token gets no label if it is a tag or the end, if its label is unknown, or if its cell
        does not have one label for each word, as after a transform that drops words.
        """
        starts, is_space, is_apart = (kind[sources.ids] for kind in self._kinds)
        starts &= ~is_apart & ~(is_space & np.roll(starts | is_apart, -1))
        words = starts.cumsum()  # These count from 1, over all the sentences.
        before = np.append(0, words)[sources.offsets]
        is_in_word = ~is_apart & (words > before[:-1].repeat(sources.lengths()))
        of_words = np.zeros(1 + before[-1], np.int64)
        for steps, own in zip(self._steps, cells, strict=True):
            for cell, (first, last) in zip(own, itertools.pairwise(before.tolist()), strict=True):
                if len(labels := cell.split()) == last - first > 0:
                    of_words[first + 1 : last + 1] += [steps.get(each, 0) for each in labels]
        return of_words[words] * is_in_word
