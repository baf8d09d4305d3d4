"""Random segmentations from a generator of our own.

SentencePiece can sample too, but its seed holds within one process only. Ranks would then disagree
on an epoch's lengths, and a resumed run would differ from an unbroken one.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from random import Random


def merge_with_dropout(
    word: str, scores: Mapping[str, float], rate: float, random: Random
) -> list[str]:
    """BPE-dropout (Provilkov et al., 2020): in each round, a merge is overlooked at `rate`."""
    parts = list(word)
    while True:
        best, place = -math.inf, None
        for index, (left, right) in enumerate(itertools.pairwise(parts)):
            score = scores.get(left + right, -math.inf)
            if score > best and random.random() >= rate:
                best, place = score, index
        if place is None:
            return parts
        parts[place : place + 2] = [parts[place] + parts[place + 1]]


def draw_by_score(scores: Sequence[float], alpha: float, random: Random) -> int:
    """Subword regularisation (Kudo, 2018): an index, with probability P^alpha of its log P."""
    top = max(scores)
    weights = [math.exp(alpha * (score - top)) for score in scores]
    return random.choices(range(len(scores)), weights)[0]
