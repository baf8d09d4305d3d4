"""A table of each word's translations gives evidence on whether two sentences belong together.

Each word of a sentence finds one of its translations on the other side with some probability, and
otherwise leaves no trace. A translation that is found counts the more, the rarer it is. A word
that the table does not know counts neither for nor against, so a pair is never blamed for being
unusual.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nmt.lexicon.rows import Floats, Ints, Rows, ranges

_PAIRS_AT_ONCE = 256  # The arrays for this many pairs stay in the processor's cache.


@dataclass(frozen=True)
class Translations:
    """The table has a part for each fold of the text, which was learned from the other folds.

    So no pair is judged by what was learned from itself, which would make any pair look right.
    """

    words: Rows  # Row `fold * size + word` lists the word's translations.
    probabilities: Floats  # There is one for each of `words.values`.
    size: int  # This is the number of words in the vocabulary.

    @functools.cached_property
    def unexplained(self) -> Floats:
        """Give, for each row, the probability that a right pair has none of the translations."""
        return 1.0 - np.bincount(self.words.owners(), self.probabilities, len(self.words))

    def rows_for(self, sentences: Rows, folds: Ints) -> Rows:
        """Replace each word by its row in the part for its sentence's fold."""
        shifts = (folds * self.size).repeat(sentences.sizes)
        return Rows(sentences.values + shifts, sentences.offsets)

    def evidence(self, own: Rows, folds: Ints, other: Rows, frequencies: Floats) -> Floats:
        """Weigh the words of each `own` sentence against the `other` sentence of its pair.

        `frequencies` gives each word's share of all words in the other language.
        """
        rows = self.rows_for(own, folds)
        tokens, entries = matches(self.words, rows, other, self.size)
        weights = self.probabilities[entries] / frequencies[self.words.values[entries]]
        pairs = own.owners()
        found = np.bincount(tokens, weights, len(pairs)) / other.sizes.clip(min=1)[pairs]
        logs = np.log(self.unexplained[rows.values] + found)
        return np.bincount(pairs, logs, len(own)).astype(float, copy=False)


class Lexicon(NamedTuple):
    of_sources: Translations
    of_targets: Translations


def matches(table: Rows, own: Rows, other: Rows, size: int) -> tuple[Ints, Ints]:
    """Find where the table lists, for a word of `own`, a word of the pair's `other` sentence.

    Return the indices of those words in `own.values`, and those of the entries in `table.values`.
    """
    tokens, entries = [np.zeros(0, int)], [np.zeros(0, int)]
    own_pairs, other_pairs = own.owners() % _PAIRS_AT_ONCE, other.owners() % _PAIRS_AT_ONCE
    columns = np.zeros(size, int)
    for start in range(0, len(own), _PAIRS_AT_ONCE):
        end = min(start + _PAIRS_AT_ONCE, len(own))
        ours, theirs = (slice(side.offsets[start], side.offsets[end]) for side in (own, other))
        # This matrix says which pair has which word. Column 0 stands for all words that none has.
        words = other.values[theirs]
        columns[words] = np.arange(1, len(words) + 1) * _PAIRS_AT_ONCE
        is_present = np.zeros((len(words) + 1) * _PAIRS_AT_ONCE, bool)
        is_present[columns[words] + other_pairs[theirs]] = True

        sizes = table.sizes[own.values[ours]]
        listed = ranges(table.offsets[own.values[ours]], sizes)
        askers = np.arange(ours.start, ours.stop).repeat(sizes)
        hits = np.flatnonzero(is_present[columns[table.values[listed]] + own_pairs[askers]])
        tokens.append(askers[hits])
        entries.append(listed[hits])
        columns[words] = 0
    return np.concatenate(tokens), np.concatenate(entries)
