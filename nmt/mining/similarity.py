"""Turn the similarity of sentence embeddings into evidence for links.

Each sentence is encoded once. A run of sentences is first taken to be the sum of its sentences,
and is encoded as one text only if it is part of a plausible link.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nmt.lexicon.rows import Floats, Ints
from nmt.mining.sides import Side, join

# An encoder gives a vector of length 1 for each text. The second argument is 0 for texts in the
# source language, and 1 for those in the target language.
Encoder = Callable[[Sequence[str], int], Floats]

_PRIOR_PAIRS = 5  # The starting values count as this many pairs.
_USUAL_GAIN = 0.75  # A translation's cosine is about this share of the way from chance to 1.
_USUAL_SEPARATION = 5.5  # A good encoder puts translations this many deviations above chance.
# A link as similar as the usual translation has this evidence. Two sentences of 100 letters have
# `_SLOPE` less if they are only as similar as chance.
_EVIDENCE, _SLOPE = 6.0, 13.0
_SHORT = 40  # A shorter run counts as this many letters long.
_CORRECTION = 2.0  # What a run's own vector adds to the estimate is telling, so it counts more.


class Similarity:
    def __init__(self, encoder: Encoder, sides: Sequence[Side]) -> None:
        self.encoder, self.sides = encoder, sides
        self.vectors = [encoder(side.sentences, number) for number, side in enumerate(sides)]
        self.trust = 0.0  # This is from 0 to 1, by how well the encoder tells translations apart.
        random = np.random.default_rng(0)
        unrelated = self._cosines(*(random.integers(len(each), size=2000) for each in self.vectors))
        # The median and the lower half ignore the true pairs, of which a short text draws many.
        low, self.chance = np.quantile(unrelated, [0.16, 0.5]).tolist()
        self._deviation = self.chance - low

    def learn(self, nodes: Ints) -> None:
        """Learn how similar translations are, from the nodes where sure one-to-one links end."""
        cosines, usual = self._cosines(*(nodes.T - 1)), _USUAL_GAIN * (1 - self.chance)
        share = len(cosines) / (len(cosines) + _PRIOR_PAIRS)
        gain = float((cosines - self.chance).sum()) / max(1, len(cosines))
        self._gain = max(1e-6, share * gain + (1 - share) * usual)
        spread = share * float(cosines.var()) if len(cosines) else 0.0
        separation = self._gain / math.sqrt((self._deviation**2 + spread) / 2 + 1e-9)
        # One or two sentences do not show how similar unrelated ones are.
        has_chance = max(map(len, self.vectors)) > 2
        self.trust = has_chance * min(1.0, separation / _USUAL_SEPARATION) ** 2

    def _cosines(self, sources: Ints, targets: Ints) -> Floats:
        return np.vecdot(self.vectors[0][sources], self.vectors[1][targets])

    def estimate(self, sources: Ints, targets: Ints, shapes: Ints) -> Floats:
        """Give the evidence [nodes, shapes] for the links that end at these nodes."""
        (rows, down), (columns, across) = (
            np.unique(n, return_inverse=True) for n in (sources, targets)
        )
        ours = {size: self._summed(0, rows, size) for size in set(shapes[:, 0])}
        theirs = {size: self._summed(1, columns, size) for size in set(shapes[:, 1])}
        cosines = np.stack([(ours[a] @ theirs[b].T)[down, across] for a, b in shapes], 1)
        return self._evidence(cosines, sources[:, None], targets[:, None], shapes)

    def correction(self, sources: Ints, targets: Ints, shapes: Ints) -> Floats:
        """Give the change to each link's evidence once its two runs are encoded as whole texts."""
        summed, whole = [], []
        for side, (nodes, sizes) in enumerate(zip((sources, targets), shapes.T, strict=True)):
            summed.append(self._summed(side, nodes, sizes))
            whole.append(summed[-1].copy())
            several = np.flatnonzero(sizes > 1)
            if len(several):
                sentences = self.sides[side].sentences
                texts = [join(sentences[nodes[n] - sizes[n] : nodes[n]]) for n in several]
                whole[-1][several] = self.encoder(texts, side)
        before, after = (
            self._evidence(np.vecdot(*each), sources, targets, shapes) for each in (summed, whole)
        )
        return _CORRECTION * (after - before)

    def _summed(self, side: int, nodes: Ints, sizes: Ints | int) -> Floats:
        """Estimate the vectors of the runs that end at `nodes`. A longer sentence weighs more."""
        vectors, lengths = self.vectors[side], self.sides[side].lengths
        total = np.zeros((len(nodes), vectors.shape[1]), np.float32)
        for back in range(1, int(np.max(sizes, initial=0)) + 1):
            sentences = (nodes - back).clip(min=0)
            total += vectors[sentences] * (np.sqrt(lengths[sentences]) * (back <= sizes))[:, None]
        return total / np.linalg.norm(total, axis=1, keepdims=True).clip(min=1e-9)

    def _evidence(self, cosines: Floats, sources: Ints, targets: Ints, shapes: Ints) -> Floats:
        """A shortfall counts the more in a longer link, whose vectors are steadier."""
        (source, target), (down, across) = self.sides, shapes.T
        letters = np.exp(
            (source.log_lengths[sources, down] + target.log_lengths[targets, across]) / 2
        )
        weights = shapes.mean(1) * np.sqrt(letters.clip(min=_SHORT) / 100)
        shortfalls = (1 - (cosines - self.chance) / self._gain) * weights
        return self.trust * (_EVIDENCE - _SLOPE * shortfalls)
