"""Search for the links between two documents, in time that grows about as their length does.

Anchors are nodes that the right path surely passes. They come from the last search, and from
probes: a probe looks for one short passage of the source in all of the target. Between the anchors,
the forward-backward algorithm gives each link its probability.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from nmt.kernels.cpu.sentence_links import IMPOSSIBLE, best_chain, link_probabilities, sum_paths
from nmt.lexicon.rows import Floats
from nmt.mining.band import Band
from nmt.mining.link_model import COMMON_SHAPES, ONE_TO_ONE, SHAPES, LinkModel, Links

Node = tuple[int, int]

_GAP = (-7.0, -0.3)  # A gap has this score once, and then this one for each of its sentences.
_NO_GAP = (IMPOSSIBLE, 0.0)
_PASSAGE = 40  # A probe has this many sentences.
_PROBES = 5  # A stretch gets this many probes, and is then divided at the anchors that they find.
_NARROW = 79  # A stretch that is no longer than this on one side needs no probe.
_PROBE_EVIDENCE = 2.0  # A probe's evidence must exceed the log of the number of places by this.
_DECISIVE = 15.0  # A place with this much more evidence has full merit.
_DRIFT_COST = 0.2  # This is the cost, in merit, of straying by a whole document's length.
_PLACES = 12  # A text may repeat itself, so a probe reports up to this many places.
_ANCHOR_LINKS, _ANCHOR_SCORE = 9, 15.0  # An anchor is amid this many links with this total score.
_LEAST_PROBABILITY = 0.25  # A less likely link is not made.
# A link is plausible if it has this probability once all scores are softened by this factor.
_PLAUSIBLE, _SOFTENING = 0.005, 0.7


class BestPath(NamedTuple):
    links: Links  # They are in order, and each sentence is in exactly one.
    evidence: float  # This weighs "they are translations" against "they are unrelated".


def search(
    model: LinkModel, first: Node, last: Node, earlier: Links | None = None, is_final: bool = False
) -> BestPath:
    """Link the sentences between two nodes. Both sides must have some."""
    known = [first, *([] if earlier is None else _anchors_in(earlier)), last]
    anchors = [first]
    for start, end in itertools.pairwise(known):
        anchors += [*_probed_anchors(model, start, end), end]
    band = Band.through(np.array(anchors))
    scores = model.scores(band)
    if is_final and model.similarity and model.similarity.trust:
        scores = _with_exact_similarities(model, band, scores)
    probabilities, total = _probabilities(band, scores)
    links = _best_links(band, scores, probabilities)
    return BestPath(links, total - _GAP[1] * int((links.shapes < ONE_TO_ONE).sum()))


def _anchors_in(links: Links) -> list[Node]:
    links = links.paired
    if len(links.shapes) < _ANCHOR_LINKS:
        return []
    totals = np.convolve(links.scores.clip(max=_ANCHOR_SCORE / 3), np.ones(_ANCHOR_LINKS), "same")
    is_anchor = (totals > _ANCHOR_SCORE) & (links.probabilities > 0.9)
    return list(map(tuple, links.nodes[is_anchor].tolist()))


def _probed_anchors(model: LinkModel, first: Node, last: Node) -> list[Node]:
    rows, columns = last[0] - first[0], last[1] - first[1]
    if min(rows, columns) <= _NARROW:
        return []
    # If the source is much the longer, most of its passages have no translation.
    count = min(rows // _PASSAGE - 1, round(_PROBES * max(1, rows / columns)))
    ends = np.linspace(first[0], last[0], count + 2).astype(int)[1:-1].tolist()
    least = math.log(count * columns) + _PROBE_EVIDENCE
    places = [(end, *at) for end in ends for at in _probe(model, end, first[1], last[1], least)]
    chain = _consistent_chain(places, first, last)
    anchors: list[Node] = []
    for start, end in itertools.pairwise([first, *chain, last] if chain else []):
        anchors += [*_probed_anchors(model, start, end), end]
    return anchors[:-1]


def _probe(
    model: LinkModel, row: int, left: int, right: int, least: float
) -> list[tuple[int, float]]:
    """Return the likely ends of the translation of the passage before `row`, with their merits.

    A merit is at most 1, so that a passage's repeats tie, and the straightest chain wins.
    """
    band = Band.rectangle((row - _PASSAGE, left), (row, right))
    width = right - left + 1
    totals = np.full((len(band), 3), IMPOSSIBLE)
    totals[:width, 0] = 0  # The translation may begin anywhere.
    sum_paths(totals, model.scores(band, COMMON_SHAPES), band.arrays, COMMON_SHAPES, _NO_GAP, 1)
    evidence = totals[-width:, 0]
    enough = max(least, evidence.max() / 2)
    places: list[tuple[int, float]] = []
    while len(places) < _PLACES and evidence[place := int(evidence.argmax())] > enough:
        places.append((left + place, min(1.0, float(evidence[place] - least) / _DECISIVE)))
        evidence[max(0, place - _PASSAGE) : place + _PASSAGE] = IMPOSSIBLE
    return places


def _consistent_chain(places: list[tuple[int, int, float]], first: Node, last: Node) -> list[Node]:
    """Choose places that follow each other in both documents, and lie near one straight line."""
    rows, columns, merits = np.array([(*first, 0.0), *places, (*last, 0.0)]).T
    drifts = (rows - first[0]) / (last[0] - first[0]) - (columns - first[1]) / (last[1] - first[1])
    totals, previous = np.zeros(len(rows)), np.zeros(len(rows), int)
    for place in range(1, len(rows)):
        options = totals[:place] - _DRIFT_COST * np.abs(drifts[:place] - drifts[place])
        options[(rows[:place] >= rows[place]) | (columns[:place] > columns[place])] = -np.inf
        previous[place], totals[place] = options.argmax(), options.max() + merits[place]
    chain, place = [], previous[-1]
    while place:
        chain.append((int(rows[place]), int(columns[place])))
        place = previous[place]
    return chain[::-1]


def _probabilities(band: Band, scores: Floats) -> tuple[Floats, float]:
    """Return each link's probability, and the log of the sum over all paths."""
    before, after = np.full((2, len(band), 3), IMPOSSIBLE)
    before[0, 0] = after[-1, 0] = 0
    sum_paths(before, scores, band.arrays, SHAPES, _GAP, 1)
    sum_paths(after, scores, band.arrays, SHAPES, _GAP, -1)
    probabilities = scores.copy()
    link_probabilities(probabilities, before, after, band.arrays, SHAPES)
    return probabilities, float(before[-1, 0])


def _with_exact_similarities(model: LinkModel, band: Band, scores: Floats) -> Floats:
    """Encode the runs of the plausible links as whole texts, and rule out all other links."""
    assert model.similarity
    probabilities, _ = _probabilities(band, scores * np.float32(_SOFTENING))
    cells, shapes = np.nonzero(probabilities[:, ONE_TO_ONE:] > _PLAUSIBLE)
    shapes += ONE_TO_ONE
    nodes = band.nodes[0][cells], band.nodes[1][cells]
    exact = scores[cells, shapes] + model.similarity.correction(*nodes, SHAPES[shapes])
    scores[:, ONE_TO_ONE:] = IMPOSSIBLE
    scores[cells, shapes] = exact
    return scores


def _best_links(band: Band, scores: Floats, probabilities: Floats) -> Links:
    """Choose the links so that as many as possible are expected to be right."""
    gains = probabilities - np.float32(_LEAST_PROBABILITY)
    gains[:, :ONE_TO_ONE] = 0
    chosen = np.zeros(len(band), int)
    best_chain(chosen, np.zeros(len(band)), gains, band.arrays, SHAPES)
    cells = np.flatnonzero(chosen >= 0)
    shapes, nodes = chosen[cells], np.stack([each[cells] for each in band.nodes], 1)
    chances = probabilities[cells, shapes].astype(float)
    # A sentence is rightly left out if it is in none of the possible links.
    ends, kinds = np.nonzero(probabilities[:, ONE_TO_ONE:] > 1e-4)
    kinds += ONE_TO_ONE
    weights = probabilities[ends, kinds]
    possible = Links(np.stack([each[ends] for each in band.nodes], 1), kinds, weights, weights)
    for side in (0, 1):
        origin, sentences = band.nodes[side][0], possible.sentences(side)
        size = nodes[-1, side] - origin
        linked = np.bincount(sentences.values - origin, weights.repeat(sentences.sizes), size)
        chances[shapes == side] = 1 - linked[nodes[shapes == side, side] - 1 - origin]
    return Links(nodes, shapes, chances.clip(0, 1), scores[cells, shapes])
