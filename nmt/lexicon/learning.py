"""Learn a lexicon from sentence pairs, with IBM Model 1 (Brown et al., 1993) in both directions.

Model 1 would weigh every word of a sentence against every word of its translation. Here it weighs
only a few candidates for each word: those that occur with it far more often than by chance.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nmt.lexicon.rows import Floats, Ints, Rows, batches, best_of_each, tally
from nmt.lexicon.stems import Vocabulary, stems_of
from nmt.lexicon.translations import Lexicon, Translations, matches

CANDIDATES = 10
MOST_LINKS = 100_000_000  # A larger text is sampled. A pair has the product of its sides' words.
_LINKS_AT_ONCE = 1 << 21
_LEAST_SIGNIFICANCE = 3.5  # This is a log-likelihood ratio against chance.
_ITERATIONS = 4
_UNALIGNED = 0.3  # This weighs a word's plain frequency against its candidates, as NULL does.
_DISCOUNT = 0.7  # This is taken from each count, since rare words also meet by chance.
_GUESS_WEIGHT = 2.0  # A guess counts as much as this many sentences with the word.
_TRUST = 0.9  # Even the surest word may be left out by a translator.
_LEAST_PROBABILITY = 0.01
_SAME_WORD, _SAME_NUMBER, _SAME_UNSEEN, _IN_DICTIONARY = 0.6, 0.6, 0.1, 0.6
_LONGEST_TERM = 8


class Guesses(NamedTuple):
    """These are the translations that are expected in one direction before any pair is seen."""

    words: Ints
    translations: Ints
    probabilities: Floats

    @classmethod
    def both_ways(
        cls,
        vocabulary: Vocabulary,
        sides: Sequence[Rows],
        dictionary: Sequence[tuple[str, str]] = (),
    ) -> tuple[Self, Self]:
        """Guess that a word on both sides translates itself, and that the dictionary is right."""
        counts = [np.bincount(side.values, minlength=vocabulary.size) for side in sides]
        terms = [vocabulary.words(stems_of([entry[n] for entry in dictionary])) for n in (0, 1)]
        return cls._of(vocabulary, counts, terms), cls._of(vocabulary, counts[::-1], terms[::-1])

    @classmethod
    def _of(cls, vocabulary: Vocabulary, counts: Sequence[Ints], terms: Sequence[Rows]) -> Self:
        (own, other), (own_terms, other_terms) = counts, terms
        # A word that is rarer on the other side cannot always be found there.
        same = _SAME_WORD * np.minimum(1, other / own.clip(min=1)) * (own > 0)
        same[vocabulary.are_numbers()] = _SAME_NUMBER
        same[len(vocabulary.hashes) :] = _SAME_UNSEEN
        shared = np.flatnonzero(same >= _LEAST_PROBABILITY)

        is_term = np.maximum(own_terms.sizes, other_terms.sizes) <= _LONGEST_TERM
        own_terms, other_terms = (each.take(np.flatnonzero(is_term)) for each in terms)
        senses = other_terms.take(own_terms.owners())
        words = own_terms.values.repeat(senses.sizes)
        weights = np.minimum(1, other[senses.values] / own[words].clip(min=1)) * (own[words] > 0)
        weights /= own_terms.sizes[own_terms.owners()].repeat(senses.sizes)

        words = np.append(shared, words)
        weights = np.append(same[shared], _IN_DICTIONARY * weights)
        weights /= np.bincount(words, weights).clip(min=1)[words]
        return cls(words, np.append(shared, senses.values), weights)


def learn_lexicon(
    sides: Sequence[Rows], folds: Ints, fold_count: int, guesses: Sequence[Guesses], size: int
) -> Lexicon:
    """Learn from pairs of word sets. `folds` has each pair's fold, and `size` counts all words."""
    share = MOST_LINKS / max(1, (sides[0].sizes * sides[1].sizes).sum())
    drawn = np.flatnonzero(np.random.default_rng(0).random(len(folds)) < share)
    (sources, targets), folds = (side.take(drawn) for side in sides), folds[drawn]
    keys, significance = _associations(sources, targets, folds, fold_count, size)
    words = np.divmod(keys, size)
    parts: tuple[list[Translations], list[Translations]] = [], []
    for fold in range(fold_count):
        others = np.flatnonzero(folds != fold)
        text = sources.take(others), targets.take(others)
        found = np.flatnonzero(significance[:, fold] >= _LEAST_SIGNIFICANCE)
        for own, other in ((0, 1), (1, 0)):
            best = found[best_of_each(words[own][found], significance[found, fold], CANDIDATES)]
            candidates = words[own][best] * size + words[other][best]
            parts[own].append(_model_1(text[own], text[other], candidates, guesses[own], size))
    return Lexicon(*(_joined(each, size) for each in parts))


def _joined(parts: Sequence[Translations], size: int) -> Translations:
    probabilities = np.concatenate([part.probabilities for part in parts])
    return Translations(Rows.joined([part.words for part in parts]), probabilities, size)


def _associations(
    sources: Rows, targets: Rows, folds: Ints, fold_count: int, size: int
) -> tuple[Ints, Floats]:
    """Find the words that occur together more often than by chance.

    Return `source * size + target` for each such pair of words, and its significance in the text
    without each fold, in the shape [pairs of words, folds].
    """

    def without_each_fold(side: Rows, weights: Ints | None = None) -> Floats:
        places = side.values * fold_count + folds.repeat(side.sizes)
        counts = np.bincount(places, weights, size * fold_count).reshape(size, fold_count)
        return (counts.sum(1, keepdims=True) - counts).astype(np.float32)

    chances = without_each_fold(sources, targets.sizes.repeat(sources.sizes))
    frequencies = without_each_fold(targets)
    frequencies /= frequencies.sum(0).clip(min=1)
    # The words are taken a few at a time, each with all its sentences, which bounds the memory.
    sentences_of = Rows.grouped(sources.values, sources.owners(), size)
    links = np.bincount(sources.values, targets.sizes.repeat(sources.sizes), size).astype(int)
    repeated = np.flatnonzero(sentences_of.sizes > 1)
    bits = fold_count.bit_length()
    marked = Rows(targets.values << bits | folds.repeat(targets.sizes), targets.offsets)
    keys, significances = [], []
    for batch in batches(links[repeated], _LINKS_AT_ONCE):
        words = repeated[batch]
        partners = marked.values[marked.places(sentences_of.take(words).values)]
        by_fold, counts = tally((words * size << bits).repeat(links[words]) + partners)
        is_first = np.diff(by_fold >> bits, prepend=-1) > 0
        firsts = np.flatnonzero(is_first)
        often = np.flatnonzero(np.add.reduceat(counts, firsts) > 1)
        own = Rows(by_fold, np.append(firsts, len(by_fold)))
        places = own.places(often)
        seen = np.zeros((len(often), fold_count), np.float32)
        rows = np.arange(len(often)).repeat(own.sizes[often])
        seen[rows, by_fold[places] & ((1 << bits) - 1)] = counts[places]
        seen = seen.sum(1, keepdims=True) - seen

        pairs = by_fold[firsts[often]] >> bits
        expected = (chances[pairs // size] * frequencies[pairs % size]).clip(min=1e-9)
        significance = seen * np.log(seen.clip(min=1) / expected) - seen + expected
        significance *= (seen > 1) & (seen > expected)
        is_kept = (significance >= _LEAST_SIGNIFICANCE).any(1)
        keys.append(pairs[is_kept])
        significances.append(significance[is_kept])
    return np.concatenate(keys), np.concatenate(significances)


def _model_1(own: Rows, other: Rows, candidates: Ints, guesses: Guesses, size: int) -> Translations:
    """Estimate how often each word of `own` stems from each of its candidates in `other`."""
    guessed = guesses.words * size + guesses.translations
    keys, _ = tally(np.append(candidates, guessed))
    words, translations = np.divmod(keys, size)
    table = Rows.of_sizes(translations, np.bincount(words, minlength=size))
    priors = np.bincount(keys.searchsorted(guessed), guesses.probabilities, len(keys))
    own_counts, other_counts = (np.bincount(side.values, minlength=size) for side in (own, other))

    tokens, entries = matches(table, own, other, size)
    unaligned = _UNALIGNED * own_counts[own.values[tokens]] / max(1, len(own))
    counts = np.bincount(entries, minlength=len(keys))
    counts = counts * counts / own_counts[words].clip(min=1)  # A steady partner starts ahead.
    for _ in range(_ITERATIONS):
        yields = (counts + _GUESS_WEIGHT * priors) / (other_counts[translations] + _GUESS_WEIGHT)
        # Each word is one count, which is shared among the words that could explain it.
        weights = yields[entries]
        shares = weights / (np.bincount(tokens, weights)[tokens] + unaligned)
        counts = np.bincount(entries, shares, len(keys))

    counts = (counts - _DISCOUNT * (priors == 0)).clip(min=0) + _GUESS_WEIGHT * priors
    probabilities = _TRUST * counts / (own_counts[words] + _GUESS_WEIGHT)
    is_kept = probabilities >= _LEAST_PROBABILITY
    return Translations(table.where(is_kept), probabilities[is_kept], size)
