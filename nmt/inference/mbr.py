"""Minimum Bayes risk (MBR) decoding: among samples, the one most like the others by chrF."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

_ORDERS, _BETA = range(1, 7), 2


def pairwise_chrf(texts: Sequence[str]) -> np.ndarray:
    """[hypothesis, reference], as sacreBLEU's sentence chrF, with each text's n-grams made once."""
    texts = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for n in _ORDERS:
        # With the k-th occurrence of an n-gram as a feature, a product counts the clipped matches.
        columns: dict[tuple[str, int], int] = {}
        features = []
        for text in texts:
            counts = Counter(text[i : i + n] for i in range(len(text) - n + 1))
            occurrences = ((ngram, k) for ngram, count in counts.items() for k in range(count))
            features.append([columns.setdefault(each, len(columns)) for each in occurrences])
        matrix = np.zeros((len(texts), len(columns)), np.float32)
        for row, present in zip(matrix, features, strict=True):
            row[present] = 1
        matches, totals = matrix @ matrix.T, matrix.sum(1)
        precision += matches / np.maximum(totals[:, None], 1)
        recall += matches / np.maximum(totals[None, :], 1)
        orders += np.outer(totals, totals) > 0
    weighted = np.maximum(_BETA**2 * precision + recall, 1e-12) * np.maximum(orders, 1)
    return 100 * (1 + _BETA**2) * precision * recall / weighted


def rank_by_consensus(texts: Sequence[str]) -> list[int]:
    return np.argsort(-pairwise_chrf(texts).mean(1), kind="stable").tolist()
