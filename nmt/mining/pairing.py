"""Pair documents with their translations by content alone.

Cheap signs propose a few partners for each document: the rare words that they share, and their
lengths. Aligning the sentences then decides. The pairs that are found teach a lexicon, which gives
the remaining documents another chance.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nmt.lexicon.rows import Floats, Ints, Rows, batches, best_of_each
from nmt.mining.alignment import corners_of, problem_with
from nmt.mining.link_model import LinkModel, Links
from nmt.mining.search import BestPath, search
from nmt.mining.sides import Document, Side
from nmt.mining.similarity import Encoder
from nmt.progress import Reporter, Silent
from nmt.text.words import numbers_in

_ROUNDS = 5
_PROPOSALS = 3  # Each sign proposes up to this many partners for a document.
_RUNNER_UP = 0.6  # Words propose a further partner if it has this share of the best one's score.
_KEY_WORDS = 100  # A document is looked up by this many of its rarest words.
_MOST_DOCUMENTS = 50  # A word in more documents is not looked up, which keeps the cost linear.
_NEIGHBOURS = 100  # Lengths are compared with this many documents of about the same total length.
_EDGE = 4  # The lengths of this many sentences at each end describe a document.
_EVIDENCE = 2.0  # A pair's evidence must exceed the log of the number of documents by this.
_AT_ONCE = 1000
_BOILERPLATE = 3  # A sentence that this many documents have is boilerplate.
_FEWEST_CONFLICTS = 3


class DocumentPair(NamedTuple):
    source: int
    target: int
    evidence: float  # This is the log of how much likelier the documents are related than not.


def without_boilerplate(documents: Sequence[Document]) -> list[Document]:
    """Leave out the sentences that many documents have, such as a menu: they show no partner."""
    distinct = {tuple(each.sentences) for each in documents}
    counts = Counter(sentence for own in distinct for sentence in set(own))
    result = []
    for document in documents:
        kept = [n for n, each in enumerate(document.sentences) if counts[each] < _BOILERPLATE]
        starts = {new for new, old in enumerate(kept) if old in document.paragraph_starts}
        result.append(Document([document.sentences[n] for n in kept], starts))
    return result


def pair_documents(
    sources: Sequence[Document],
    targets: Sequence[Document],
    *,
    dictionary: Sequence[tuple[str, str]] = (),
    encoder: Encoder | None = None,
    reporter: Reporter | None = None,
) -> list[DocumentPair]:
    """Return the pairs in the order of `sources`. A document without a translation is left out."""
    free = [np.flatnonzero([len(each.sentences) for each in side]) for side in (sources, targets)]
    if not all(map(len, free)):
        return []
    model = LinkModel(sources, targets, dictionary, encoder)
    least = math.log(max(map(len, free))) + _EVIDENCE
    found: dict[tuple[int, int], BestPath] = {}
    with (reporter or Silent()).task("Pairing", "documents", min(map(len, free))) as advance:
        for round_number in range(_ROUNDS):
            before, likely = len(found), dict[tuple[int, int], BestPath]()
            for propose in (_by_words, _by_vectors, _by_lengths):
                own = _likely(model, list(propose(model, *free)), least)
                confirmed = {
                    pair: path
                    for pair, path in own.items()
                    if not problem_with(path, *corners_of(model, *pair))
                }
                found, likely = found | confirmed, likely | own
                advance(len(confirmed))
                free = [np.setdiff1d(free[n], [pair[n] for pair in confirmed]) for n in (0, 1)]
                if not all(map(len, free)):
                    break
            # Only the second round has an encoder's say, or any words of two unlike scripts.
            is_stuck = len(found) == before and (round_number or not (encoder or likely))
            if is_stuck or not all(map(len, free)):
                break
            model.learn(Links.joined([path.links for path in (found or likely).values()]))
    return [DocumentPair(*pair, found[pair].evidence) for pair in sorted(found)]


def _likely(
    model: LinkModel, proposals: list[tuple[int, int]], least: float
) -> dict[tuple[int, int], BestPath]:
    """Align the proposed pairs, and keep the best of them that share no document."""
    related = []
    for pair in proposals:
        path = search(model, *corners_of(model, *pair))
        if path.evidence > least and not _have_other_numbers(model, path.links.paired):
            related.append((pair, path))
    best, sources, targets = {}, set(), set()
    for (source, target), path in sorted(related, key=lambda each: -each[1].evidence):
        if source not in sources and target not in targets:
            best[source, target] = path
            sources.add(source)
            targets.add(target)
    return best


def _have_other_numbers(model: LinkModel, links: Links) -> bool:
    """Tell whether most linked sentences with numbers disagree, as two issues of a bulletin do."""
    numbers = (
        [
            numbers_in(" ".join(side.sentences[end - size : end]))
            for end, size in zip(*own, strict=True)
        ]
        for side, *own in zip(model.sides, links.nodes.T, links.sizes.T, strict=True)
    )
    both = [(ours, theirs) for ours, theirs in zip(*numbers, strict=True) if ours and theirs]
    differing = sum(ours.isdisjoint(theirs) for ours, theirs in both)
    return differing >= _FEWEST_CONFLICTS and 2 * differing > len(both)


def _by_words(model: LinkModel, sources: Ints, targets: Ints) -> Iterator[tuple[int, int]]:
    """Propose the targets that have the translations of a source's rarest words."""
    size, table = model.vocabulary.size, model.lexicon.of_sources
    theirs = _words_of(model.sides[1].words, model.sides[1].bounds, targets)
    having = Rows.grouped(theirs.values, theirs.owners(), size)
    is_key = (having.sizes > 0) & (having.sizes <= _MOST_DOCUMENTS)
    rarities = np.log((len(targets) + 1) / having.sizes.clip(min=1)) * is_key
    bounds = model.sides[0].bounds
    for batch in batches(np.diff(bounds)[sources], 10 * _AT_ONCE):
        ours = _words_of(model.table_rows[0], bounds, sources[batch])
        entries = table.words.places(ours.values)
        owners = ours.owners().repeat(table.words.sizes[ours.values])
        weights = table.probabilities[entries] * rarities[table.words.values[entries]]
        # Several words may have one translation, which then counts once, at its best weight.
        keys = owners * size + table.words.values[entries]
        best = best_of_each(keys, weights, 1)
        best = best[best_of_each(owners[best], weights[best], _KEY_WORDS)]
        best = best[weights[best] > 0]

        holders = having.take(keys[best] % size)
        pairs = owners[best].repeat(holders.sizes) * len(targets) + holders.values
        pairs, places = np.unique(pairs, return_inverse=True)
        rows, columns = np.divmod(pairs, len(targets))
        sums = np.bincount(places, weights[best].repeat(holders.sizes), len(pairs))
        scores = sums / np.sqrt(theirs.sizes[columns])
        highest = np.zeros(len(batch))
        np.maximum.at(highest, rows, scores)
        best = best_of_each(rows, scores, _PROPOSALS)
        best = best[scores[best] >= _RUNNER_UP * highest[rows[best]]]
        yield from _pairs(sources[batch[rows[best]]], targets[columns[best]])


def _words_of(sentences: Rows, bounds: Ints, documents: Ints) -> Rows:
    """Return the set of words of each of these documents."""
    words = Rows(sentences.values, sentences.offsets[bounds]).take(documents)
    return Rows.grouped(words.owners(), words.values, len(documents))


def _by_lengths(model: LinkModel, sources: Ints, targets: Ints) -> Iterator[tuple[int, int]]:
    """Propose the targets with the most similar lengths: as a whole, and at both ends."""
    ours = _outlines(model.sides[0], sources) + model.lengths.shift
    theirs = _outlines(model.sides[1], targets)
    order, width = theirs[:, 0].argsort(kind="stable"), min(_NEIGHBOURS, len(targets))
    firsts = (theirs[order, 0].searchsorted(ours[:, 0]) - width // 2).clip(0, len(targets) - width)
    weights = np.array([3] + [1] * (2 * _EDGE))
    for source, outline, first in zip(sources.tolist(), ours, firsts, strict=True):
        near = order[first : first + width]
        distances = np.abs(theirs[near] - outline).clip(max=0.6) @ weights
        for target in targets[near[distances.argsort(kind="stable")[:_PROPOSALS]]].tolist():
            yield source, target


def _outlines(side: Side, documents: Ints) -> Floats:
    """Give the log lengths of each document, and of the sentences at its two ends."""
    firsts, ends = side.bounds[documents, None], side.bounds[documents + 1, None]
    steps, totals = np.arange(_EDGE), np.append(0, side.lengths.cumsum(dtype=float))
    edges = np.hstack([firsts + steps, ends - 1 - steps]).clip(firsts, ends - 1)
    return np.log(np.hstack([totals[ends] - totals[firsts], side.lengths[edges]]))


def _by_vectors(model: LinkModel, sources: Ints, targets: Ints) -> Iterator[tuple[int, int]]:
    """Propose the target with the nearest mean vector, if there is an encoder.

    This compares all pairs, which still takes far less time than encoding their sentences.
    """
    if not model.similarity:
        return
    means = []
    for vectors, side, documents in zip(
        model.similarity.vectors, model.sides, (sources, targets), strict=True
    ):
        own = np.stack([vectors[side.bounds[n] : side.bounds[n + 1]].mean(0) for n in documents])
        own -= vectors.mean(0)
        means.append(own / np.linalg.norm(own, axis=1, keepdims=True).clip(min=1e-9))
    for start in range(0, len(sources), _AT_ONCE):
        nearest = (means[0][start : start + _AT_ONCE] @ means[1].T).argmax(1)
        yield from _pairs(sources[start : start + _AT_ONCE], targets[nearest])


def _pairs(sources: Ints, targets: Ints) -> Iterator[tuple[int, int]]:
    return zip(sources.tolist(), targets.tolist(), strict=True)
