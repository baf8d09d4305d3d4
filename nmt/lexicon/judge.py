"""Weigh the evidence that pairs are translations, with a lexicon that their corpus supplies."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nmt.lexicon.learning import Guesses, learn_lexicon
from nmt.lexicon.lengths import LengthModel, UsualLengths
from nmt.lexicon.rows import Floats, Ints, Rows
from nmt.lexicon.stems import Stems, Vocabulary, stems_of

RUN = 16  # This many neighbours share a fold, since they also share names and topics.
_ONE_SIDED = 2.0
_SPARE_WORDS = 16_381
_MANY_PAIRS = 50_000  # A larger sample has two folds. A smaller one needs more of itself in each.
_FITTED_PAIRS = 10_000


class Text(NamedTuple):
    """This is one side of some pairs, in the form that a judge reads."""

    words: Rows
    log_lengths: Floats
    folds: Ints

    def take(self, indices: Ints) -> Self:
        return type(self)(self.words.take(indices), self.log_lengths[indices], self.folds[indices])


class Judge:
    def __init__(
        self, sample: Sequence[Stems], numbers: Ints, dictionary: Sequence[tuple[str, str]] = ()
    ) -> None:
        """Learn from both sides of a sample. `numbers` has its pairs' places in the corpus."""
        self.vocabulary = Vocabulary(sample, _SPARE_WORDS)
        self.fold_count, size = 2 if len(numbers) > _MANY_PAIRS else 4, self.vocabulary.size
        self.sample = sources, targets = [self._text(stems, numbers) for stems in sample]
        sides = sources.words, targets.words
        guesses = Guesses.both_ways(self.vocabulary, sides, dictionary)
        self.lexicon = learn_lexicon(sides, sources.folds, self.fold_count, guesses, size)
        self.frequencies = [
            (np.bincount(side.values, minlength=size) + 0.5) / (len(side.values) + 1)
            for side in sides
        ]
        self.usual_lengths = UsualLengths(sources.log_lengths), UsualLengths(targets.log_lengths)

        drawn = np.random.default_rng(0).permutation(len(numbers))[:_FITTED_PAIRS]
        sources, targets = sources.take(drawn), targets.take(drawn)
        # The lengths are learned from the pairs whose words leave no doubt.
        is_sure = self.word_evidence(sources, targets) > 3
        start = LengthModel(float(np.median(targets.log_lengths) - np.median(sources.log_lengths)))
        self.lengths = start.fitted(sources.log_lengths[is_sure], targets.log_lengths[is_sure])

    def read(self, sentences: Sequence[str], first: int) -> Text:
        """Read one side of consecutive pairs. The first is at the place `first` in the corpus."""
        return self._text(stems_of(sentences), np.arange(first, first + len(sentences)))

    def _text(self, stems: Stems, numbers: Ints) -> Text:
        folds = numbers // RUN % self.fold_count
        return Text(self.vocabulary.words(stems), np.log(stems.lengths), folds)

    def word_evidence(self, sources: Text, targets: Text) -> Floats:
        (of_sources, of_targets), (in_sources, in_targets) = self.lexicon, self.frequencies
        forth = of_sources.evidence(sources.words, sources.folds, targets.words, in_targets)
        back = of_targets.evidence(targets.words, targets.folds, sources.words, in_sources)
        # If one side has only unknown words, the other's translations are missed through no fault
        # of the pair. So one side's evidence against a pair counts only as far as the other agrees.
        better, worse = np.maximum(forth, back), np.minimum(forth, back)
        worse = np.maximum(worse, np.minimum(2 * better, -better) - _ONE_SIDED)
        return (better + worse) / 2  # Both directions see the same translations.

    def length_evidence(self, sources: Text, targets: Text) -> Floats:
        lengths = sources.log_lengths, targets.log_lengths
        by_chance = sum(map(UsualLengths.log_density, self.usual_lengths, lengths)) / 2
        return self.lengths.log_density(*lengths) - by_chance
