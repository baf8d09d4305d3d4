"""Describe all the documents of one language in the arrays that the search reads."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import regex

from nmt.lexicon.lengths import UsualLengths
from nmt.lexicon.rows import Floats, Ints
from nmt.lexicon.stems import Stems, Vocabulary, plain_form
from nmt.text.scripts import space_between

LONGEST_RUN = 5  # A link has at most this many sentences on a side.
_NEARBY = 20  # A word's frequency is also counted among this many sentences on each side of it.
_UNSEEN_WORDS = 100  # A short text counts as this many words longer, which are all different.
_ENDINGS = {mark: number for number, mark in enumerate(".?!:;", 1)}
_LAST_CHARACTER = regex.compile(r"""(?r)[^\s\p{Pe}\p{Pf}\p{Pi}\p{Cf}"']""")
_OPEN_BRACKET = regex.compile(r"(?r)[(（][^()（）]*\Z")
_FEW_WORDS = 4


@dataclass(frozen=True)
class Document:
    sentences: Sequence[str]
    paragraph_starts: Collection[int] = ()  # These sentences begin a paragraph, if that is known.


class Side:
    """The sentences of all documents are numbered together, and node n lies before sentence n.

    Arrays of the shape [nodes, LONGEST_RUN + 1] describe the run of 0, 1, 2 ... sentences that ends
    at a node.
    """

    def __init__(self, documents: Sequence[Document], stems: Stems, vocabulary: Vocabulary) -> None:
        self.sentences = sentences_of(documents)
        self.bounds = np.cumsum([0, *(len(document.sentences) for document in documents)])
        self.words, self.lengths = vocabulary.words(stems), stems.lengths
        self.rarities = self._rarities(vocabulary.size)
        self.log_lengths = np.log(sums_of_runs(self.lengths).clip(min=1))
        self.by_chance = self._length_densities()

        # The following arrays put each sentence into a class. Class 0 of a paragraph's end is
        # "unknown", as it is at the end of a document.
        self.endings = np.array([_ending(sentence) for sentence in self.sentences], int)
        self.paragraph_ends = np.zeros(len(self.sentences), int)
        for first, document in zip(self.bounds, documents, strict=False):
            if starts := set(document.paragraph_starts) - {0}:
                following = range(1, len(document.sentences))
                self.paragraph_ends[first:][: len(following)] = [
                    1 + (n in starts) for n in following
                ]
        goes_on = np.array([sentence.lstrip()[:1].islower() for sentence in self.sentences], bool)
        self.breaks = 2 * self.endings + np.roll(goes_on, -1)
        self.open_brackets = np.array([bool(_OPEN_BRACKET.search(s)) for s in self.sentences], int)
        self.fragments = 2 * (self.endings == 0) + (self.words.sizes <= _FEW_WORDS)

    def _rarities(self, size: int) -> Floats:
        """Give 1 / frequency for each word of each sentence.

        A word that is common nearby, like the name of a story's hero, tells little about the place.
        """
        words, owners, total = self.words.values, self.words.owners(), len(self.sentences)
        overall = np.bincount(words, minlength=size)[words] / (len(words) + _UNSEEN_WORDS)
        order = words.argsort(kind="stable")
        words, owners = words[order] * (total + 1), owners[order]
        first, last = (owners - _NEARBY).clip(min=0), (owners + _NEARBY + 1).clip(max=total)
        keys, nearby = words + owners, np.zeros(len(words))
        others = keys.searchsorted(words + last) - keys.searchsorted(words + first) - 1
        nearby[order] = others / (self.words.offsets[last] - self.words.offsets[first])
        return 2 / (overall + nearby)

    def _length_densities(self) -> Floats:
        """Give the log density of each run's length among the like runs of its own document."""
        densities = np.zeros_like(self.log_lengths)
        for first, end in itertools.pairwise(self.bounds):
            for size in range(1, min(LONGEST_RUN, end - first) + 1):
                runs = self.log_lengths[first + size : end + 1, size]
                densities[first + size : end + 1, size] = UsualLengths(runs).log_density(runs)
        return densities


def sentences_of(documents: Sequence[Document]) -> list[str]:
    return [sentence for document in documents for sentence in document.sentences]


def join(sentences: Sequence[str]) -> str:
    """Join sentences into one text, with spaces where their script has them."""
    parts = list(filter(None, map(str.strip, sentences)))
    return "".join([*parts[:1], *(space_between(a, b) + b for a, b in itertools.pairwise(parts))])


def sums_of_runs(values: Floats | Ints) -> Floats:
    """Sum the sentences' values over each run, in the shape [nodes, LONGEST_RUN + 1]."""
    totals = np.append(0, np.cumsum(values, dtype=float))
    starts = (np.arange(len(totals))[:, None] - np.arange(LONGEST_RUN + 1)).clip(min=0)
    return (totals[:, None] - totals[starts]).astype(np.float32)


def _ending(sentence: str) -> int:
    last = _LAST_CHARACTER.search(sentence)
    return _ENDINGS.get(plain_form(last[0]), 0) if last else 0
