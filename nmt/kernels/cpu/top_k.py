"""Apply log-softmax, the logits processors and top-k to a row of logits still in the CPU cache."""

import numpy as np
from numpy.typing import NDArray

from nmt.kernels.cpu.packed_linear import Floats, padded
from nmt.kernels.cpu.softmax import column_maxima, normaliser
from nmt.kernels.cpu.tiles import PANEL
from nmt.kernels.cpu.vectors import LANES, any_at_least, load, store
from nmt.kernels.jit import kernel


@kernel
def top_k_log_probs(
    logits: Floats,
    size: int,
    banned: NDArray[np.integer],
    rules: NDArray[np.int32],
    eos: int,
    renormalise: bool,
    gains: Floats,
    tokens: NDArray[np.integer],
) -> None:
    """Fill `gains` and `tokens` with the top log-probabilities of `size` logits, the best first.

    `logits` is padded to whole panels, and has room for one more. `rules` holds a forced token or
    -1, whether that token costs nothing, whether `eos` is banned, and more banned tokens.
    """
    forced, end, k = rules[0], padded(size), len(gains)
    if renormalise and forced < 0:
        _ban(logits, banned, rules)
    top, log_total = normaliser(logits, size)
    _clear(gains, tokens)
    if forced >= 0:
        gains[0], tokens[0] = 0 if rules[1] else logits[forced] - top - log_total, forced
        return

    _ban(logits, banned, rules)
    if rules[2]:
        logits[eos] = -np.inf
    # At least k logits reach the k-th best of the columns' maxima, and few others do.
    for number, maxima in enumerate(column_maxima(logits, end)):
        store(logits, end + number * LANES, LANES, maxima)
    for i in range(end, end + PANEL):
        if logits[i] > gains[k - 1]:
            insert(gains, tokens, logits[i], 0)
    least = gains[k - 1]
    _clear(gains, tokens)
    for i in range(0, end, LANES):
        if any_at_least(load(logits, i, LANES), least):
            for token in range(i, i + LANES):
                if logits[token] >= least and logits[token] > gains[k - 1]:
                    insert(gains, tokens, logits[token], token)
    for i in range(k):
        gains[i] = gains[i] - top - log_total


@kernel
def _clear(gains: Floats, tokens: NDArray[np.integer]) -> None:
    for i in range(len(gains)):
        gains[i], tokens[i] = -np.inf, 0


@kernel
def _ban(logits: Floats, banned: NDArray[np.integer], rules: NDArray[np.int32]) -> None:
    for token in banned:
        logits[token] = -np.inf
    for i in range(3, len(rules)):
        if rules[i] >= 0:
            logits[rules[i]] = -np.inf


@kernel
def insert(scores: Floats, labels: NDArray[np.integer], score: float, label: int) -> None:
    """Insert a score into a descending list, behind any equal scores, and drop the last one."""
    place = len(scores) - 1
    while place and scores[place - 1] < score:
        scores[place], labels[place] = scores[place - 1], labels[place - 1]
        place -= 1
    scores[place], labels[place] = score, label
