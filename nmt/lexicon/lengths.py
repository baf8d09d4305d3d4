"""Weigh how well the lengths of two texts agree, after Gale and Church (1993).

All evidence in this package is a natural log of a likelihood ratio: how much likelier the
observation is for a translation than for two unrelated texts. Zero says nothing either way.
"""

from typing import NamedTuple, Self

import numpy as np

from nmt.lexicon.rows import Floats

USUAL_SPREAD = 0.17
_PRIOR_PAIRS = 10  # An estimate counts its starting value as this many observations.
_STEP, _BINS = 0.05, 240  # These bins hold the logs of lengths up to 160,000 letters.
_SMOOTHING = np.exp(-0.5 * (np.arange(-12, 13) * _STEP / 0.2) ** 2)


class LengthModel(NamedTuple):
    """The log of a translation's length differs from its source's by Student's t with 4 degrees."""

    shift: float  # This is the log of the usual ratio of the target's length to the source's.
    spread: float = (
        USUAL_SPREAD  # This is the scale of the difference for a sentence of 100 letters.
    )

    def log_density(self, sources: Floats, targets: Floats) -> Floats:
        """Give the density of the difference between two lengths. Both are given as logs."""
        variance = self.spread**2 * _widening(sources, targets)
        squares = (targets - sources - self.shift) ** 2 / variance
        return -0.98 - 0.5 * np.log(variance) - 2.5 * np.log(1 + squares / 4)

    def fitted(self, sources: Floats, targets: Floats) -> Self:
        """Estimate the model from the log lengths of pairs that are mostly right."""
        if not (pairs := len(sources)):
            return self
        trust = pairs / (pairs + _PRIOR_PAIRS)
        shift = self.shift + trust * float(np.median(targets - sources) - self.shift)
        errors = np.abs(targets - sources - shift) / np.sqrt(_widening(sources, targets))
        spread = float(np.median(errors)) / 0.741  # That is the median of the absolute value of t.
        return type(self)(shift, max(0.06, USUAL_SPREAD + trust * (spread - USUAL_SPREAD)))


class UsualLengths:
    """This is the distribution of a text's log lengths. Two rare lengths that agree mean more."""

    def __init__(self, lengths: Floats) -> None:
        counts = np.bincount(_bins(lengths), minlength=_BINS)
        seen = np.convolve(counts, _SMOOTHING / _SMOOTHING.sum(), "same")
        # A short text borrows from a broad distribution with long tails.
        broad = (1 + ((np.arange(_BINS) + 0.5) * _STEP - lengths.mean()) ** 2) ** -2.5
        density = (seen + _PRIOR_PAIRS * broad / broad.sum()) / (len(lengths) + _PRIOR_PAIRS)
        self._log_densities = np.log(density / _STEP).astype(np.float32)

    def log_density(self, lengths: Floats) -> Floats:
        return self._log_densities[_bins(lengths)]


def _bins(lengths: Floats) -> np.ndarray:
    return (lengths / _STEP).astype(int).clip(0, _BINS - 1)


def _widening(sources: Floats, targets: Floats) -> Floats:
    """Return the factor on the variance, which is larger for shorter sentences."""
    return 0.4 + 60 * np.exp(-0.5 * (sources + targets))
