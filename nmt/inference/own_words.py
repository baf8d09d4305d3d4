"""Find the words with which a model has translated a stretch of its source.

Attention alone often points at a neighbour. So the stretch is also left out of the source, and the
words that then lose their probability are the ones that came from it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nmt.inference.alignment import SentencePair
from nmt.text.words import Span

_LEAST_LOSS = 1.0  # A word that comes from the stretch loses at least this log-probability.
_LEAST_SHARE = 0.2  # It also gives the stretch at least this share of its attention.
_MOST_OF_IT = 0.5  # With this share, the word beside it belongs to the same phrase.
_OF_A_NEIGHBOUR = 0.3  # With this share for a word beside the stretch, it translates that too.
_FUNCTION_WORD = 3  # A word of up to this many letters is not taken for a part of a compound.


class OwnWords(NamedTuple):
    span: Span
    is_compound: bool  # They also translate a word beside the stretch, which must not be lost.


def own_words(
    pair: SentencePair, stretch: Span, weights: np.ndarray, losses: np.ndarray, free: np.ndarray
) -> OwnWords | None:
    """Return where the target translates `stretch`, or None if it seems to leave that out.

    `weights` is the word alignment. For each target word, `losses` has the log-probability that it
    loses without the stretch, and `free` says whether it may be chosen.
    """
    words = pair.target_words
    within = [n for n, word in enumerate(pair.source_words) if overlap(word, stretch)]
    free = free & np.array([pair.target[word.start].isalnum() for word in words], bool)
    shares = weights[:, within].sum(1) * free
    fits = (shares >= _LEAST_SHARE) & (losses >= _LEAST_LOSS)
    if not fits.any():
        return None
    first = last = int((shares * losses * fits).argmax())
    while first and fits[first - 1] and shares[first - 1] >= _MOST_OF_IT:
        first -= 1
    # Once a phrase has begun, the model can finish it without the source, so its rest loses little.
    while last + 1 < len(words) and shares[last + 1] >= _MOST_OF_IT:
        last += 1
    is_compound = any(
        first <= weights[:, n].argmax() <= last and weights[:, n].max() >= _OF_A_NEIGHBOUR
        for n in _long_words(pair.source_words, (within[0] - 1, within[-1] + 1))
    )
    return OwnWords(Span(words[first].start, words[last].end), is_compound)


def overlap(first: Span, second: Span) -> bool:
    return first.start < second.end and second.start < first.end


def _long_words(words: Sequence[Span], indices: Sequence[int]) -> list[int]:
    present = (n for n in indices if 0 <= n < len(words))
    return [n for n in present if words[n].end - words[n].start > _FUNCTION_WORD]
