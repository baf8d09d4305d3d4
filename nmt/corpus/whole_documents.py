"""Choose whole documents to hold out, since the sentences of one share its names and phrases."""

from collections.abc import Mapping

import numpy as np

from nmt.lexicon.rows import Mask
from nmt.text.overlap import Hashes

_OVERSHOOT = 1.5  # A set may have this many times the pairs that were wanted.
# If no document is that small, a set takes one with at most this share and this number of pairs.
_LARGEST_SHARE, _LARGEST_DOCUMENT = 0.15, 10_000


def with_editions_joined(
    documents: Hashes, sources: Hashes, others: Hashes, other_sources: Hashes
) -> Hashes:
    """Give a document the hash of an earlier one that has most of its sentences.

    What a new edition has changed is nearly the same as before, and must stay in the same split.
    The first two arrays describe the pairs that were kept, and the others those that were dropped.
    """
    every, texts = np.append(documents, others), np.append(sources, other_sources)
    names, owners, sizes = np.unique(every[every != 0], return_inverse=True, return_counts=True)
    texts = texts[every != 0]
    _, firsts, twins = np.unique(texts, return_index=True, return_inverse=True)
    links, shared = np.unique(owners * len(names) + owners[firsts][twins], return_counts=True)
    roots = np.arange(len(names))

    def root_of(document: int) -> int:
        while roots[document] != document:
            document = roots[document]
        return document

    later, earlier = np.divmod(links, max(1, len(names)))
    is_edition = (later != earlier) & (2 * shared > np.minimum(sizes[later], sizes[earlier]))
    for pair in zip(later[is_edition], earlier[is_edition], strict=True):
        roots[root_of(pair[0])] = root_of(pair[1])
    joined = names[list(map(root_of, range(len(names))))]
    return np.where(documents, joined[names.searchsorted(documents).clip(max=len(names) - 1)], 0)


def can_spare(documents: Hashes, sizes: Mapping[str, int]) -> bool:
    """Return whether each set can have a document. A pair without one has the hash 0."""
    _, counts = np.unique(documents[documents != 0], return_counts=True)
    small = np.count_nonzero(counts <= _largest(len(documents), max(sizes.values())))
    # Where other pairs can fill the sets, the documents may all stay in training.
    return bool(small >= len(sizes) or np.count_nonzero(documents == 0) > 2 * sum(sizes.values()))


def by_majority(was_in: Mapping[str, Mask], documents: Hashes, stays: Mask) -> dict[str, Mask]:
    """Count a document as part of the split that had most of it. The pairs in `stays` stay."""
    _, groups, counts = np.unique(documents, return_inverse=True, return_counts=True)
    is_whole = (documents != 0) & ~stays
    found = {}
    for split, is_known in was_in.items():
        has_most = 2 * np.bincount(groups, is_known) > counts
        found[split] = np.where(is_whole, has_most[groups], is_known)
    return found


def lowest_groups(keys: Hashes, weights: Mask, lacking: int, size: int, pairs: int) -> Mask:
    """Mark about `lacking` rows for a set of `size`, by lowest key, with all rows of each key.

    Only the rows in `weights` count. `pairs` is the size of the whole corpus.
    """
    _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
    worth = np.bincount(groups, weights, len(counts)).astype(int)
    is_taken, spare, wanted = np.zeros(len(counts), bool), (_OVERSHOOT - 1) * size, lacking
    is_usable = (worth > 0) & (counts <= _largest(pairs, size))
    for group in np.flatnonzero(is_usable):
        if wanted <= 0:
            break
        if worth[group] <= wanted + spare:
            is_taken[group], wanted = True, wanted - worth[group]
    left = np.flatnonzero(is_usable & ~is_taken)
    if 2 * wanted > size and len(left):
        is_taken[left[counts[left].argmin()]] = True
    return is_taken[groups]


def _largest(pairs: int, size: int) -> float:
    return max(_OVERSHOOT * size, min(_LARGEST_SHARE * pairs, _LARGEST_DOCUMENT))
