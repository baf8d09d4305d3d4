"""Minimum Bayes risk (MBR) decoding picks the candidate that is most like the others."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from nmt.data.token_files import Ints

_CHRF_ORDERS = 6
_PAIRS_AT_ONCE = 8192


def _ngram_matches(sequences: Sequence[Ints], orders: int) -> np.ndarray:
    """Count the n-grams that each two sequences share, as [order, sequence, sequence].

    An n-gram counts as often as both have it, so the diagonal has each sequence's total.
    """
    count, symbols = len(sequences), np.concatenate(sequences)
    lengths = np.array(list(map(len, sequences)))
    owners, ends = np.repeat(np.arange(count), lengths), np.repeat(lengths.cumsum(), lengths)
    starts, ngrams = np.arange(len(symbols)), np.zeros_like(symbols)
    matches, base = np.zeros((orders, count, count)), symbols.max(initial=0) + 1
    for order in range(orders):
        # An n-gram is numbered by the shorter one that it starts with, and its last symbol.
        fits = starts + order < ends[starts]
        starts = starts[fits]
        kinds, ngrams = np.unique(
            ngrams[fits] * base + symbols[starts + order], return_inverse=True
        )
        counts = np.bincount(owners[starts] * len(kinds) + ngrams, minlength=count * len(kinds))
        left = counts.reshape(count, len(kinds)).astype(np.float32)
        while left.size:  # Each round matches one more occurrence of the n-grams that have one.
            present = left.clip(max=1)
            matches[order] += present @ present.T
            left = (left - present)[:, left.max(0) > 1]
    return matches


def pairwise_chrf(texts: Sequence[str], beta: float) -> np.ndarray:
    """Return sacreBLEU's sentence chrF for each two texts, as [hypothesis, reference]."""
    characters = [np.array(list(map(ord, "".join(text.split()))), np.int64) for text in texts]
    matches = _ngram_matches(characters, _CHRF_ORDERS)
    totals = matches.diagonal(axis1=1, axis2=2)  # [order, text]
    precision = (matches / np.maximum(totals[:, :, None], 1)).sum(0)
    recall = precision.T
    orders = (totals[:, :, None] * totals[:, None, :] > 0).sum(0)
    weighted = np.maximum(beta**2 * precision + recall, 1e-12) * np.maximum(orders, 1)
    return 100 * (1 + beta**2) * precision * recall / weighted


def rank_by_consensus(texts: Sequence[str], beta: float) -> list[int]:
    return np.argsort(-pairwise_chrf(texts, beta).mean(1), kind="stable").tolist()


def expected_utilities(
    utility: Callable[..., Sequence[float]],
    sources: Sequence[str],
    candidates: Sequence[Sequence[str]],
    takes_references: bool = True,
) -> list[list[float]]:
    """Return each candidate's mean utility, with all candidates of its source as the references.

    `utility` scores lists of hypotheses, sources and references. It gets each distinct pair once.
    """
    counts = list(map(Counter, candidates))
    # A utility that reads no reference is the same against all of them, so one stands for all.
    against = counts if takes_references else [Counter([""])] * len(counts)
    triples = (
        (hypothesis, source, reference)
        for source, own, others in zip(sources, counts, against, strict=True)
        for hypothesis, reference in itertools.product(own, others)
    )
    blocks = iter(lambda: list(itertools.islice(triples, _PAIRS_AT_ONCE)), [])
    scores = (score for block in blocks for score in utility(*zip(*block, strict=True)))
    found = []
    for texts, own, others in zip(candidates, counts, against, strict=True):
        matrix = np.fromiter(scores, float, len(own) * len(others)).reshape(len(own), -1)
        means = dict(zip(own, np.average(matrix, 1, [*others.values()]).tolist(), strict=True))
        found.append([means[text] for text in texts])
    return found
