"""The kernels and the band, against plain references."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmt.mining import link_model, search
from nmt.mining.band import Band
from nmt.mining.link_model import ONE_TO_ONE, SHAPES, LinkModel
from nmt.mining.sides import Document
from tests.helpers import demo_lines


def nodes_of(band):
    return list(zip(*(each.tolist() for each in band.nodes), strict=True))


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 7, 210, 450])] * 2), min_size=1, max_size=3))
def test_a_band_joins_its_corners_through_its_anchors(steps):
    anchors = np.cumsum([(3, 5), *steps], 0)
    band = Band.through(anchors)
    assert (np.diff(band.starts) >= 0).all() and (np.diff(band.ends) >= 0).all()
    assert (band.starts[1:] < band.ends[:-1]).all()
    nodes, flipped = np.stack(band.nodes, 1), band.transposed()
    assert (nodes[band.cells(*anchors.T)] == anchors).all()
    assert (nodes[[0, -1]] == anchors[[0, -1]]).all()
    cells = band.cells(*flipped.nodes[::-1])
    assert len(cells) == len(band) and (nodes[cells] == np.stack(flipped.nodes[::-1], 1)).all()


def all_paths(cells, node, end):
    """Yield each path as its steps: a cell and a shape, or None and the length of a gap."""
    if node == end:
        yield []
    steps = [(shape, down, across) for shape, (down, across) in enumerate(SHAPES.tolist())]
    steps += [(None, *step) for size in (1, 2, 3) for step in ((size, 0), (0, size))]
    for shape, down, across in steps:
        if (following := (node[0] + down, node[1] + across)) in cells:
            step = (None, down + across) if shape is None else (cells[following], shape)
            yield from ([step, *rest] for rest in all_paths(cells, following, end))


def test_the_probabilities_are_sums_over_all_paths_and_the_best_links_are_chosen():
    band = Band(2, np.array([4, 4, 4, 5]), np.array([7, 8, 8, 8]))
    scores = np.random.default_rng(0).normal(-5, 2, (len(band), len(SHAPES))).astype(np.float32)
    cells = {node: cell for cell, node in enumerate(nodes_of(band))}
    paths, expected, total = list(all_paths(cells, (2, 4), (5, 7))), np.zeros(scores.shape), 0
    opening, each = search._GAP
    for path in paths:
        weight = math.exp(sum(opening + n * each if c is None else scores[c, n] for c, n in path))
        total += weight
        for cell, shape in path:
            if cell is not None:
                expected[cell, shape] += weight
    probabilities, log_total = search._probabilities(band, scores)
    assert log_total == pytest.approx(math.log(total), abs=1e-4)
    assert probabilities == pytest.approx(expected / total, abs=1e-4)

    gains = probabilities - search._LEAST_PROBABILITY
    best = max(sum(gains[c, n] for c, n in p if c is not None and n >= ONE_TO_ONE) for p in paths)
    found = search._best_links(band, scores, probabilities).paired.probabilities
    assert best > 0 and (found - search._LEAST_PROBABILITY).sum() == pytest.approx(best, abs=1e-5)


def test_the_kernel_weighs_words_as_the_lexicon_does():
    model = LinkModel(*([Document(demo_lines(f"train.{code}")[:60])] for code in ("en", "de")))
    model.learn(search.search(model, (0, 0), (60, 60)).links)
    band = Band.through(np.array([(3, 2), (9, 10), (10, 11), (11, 12), (20, 19)]))
    scores = np.zeros((len(band), len(SHAPES)), np.float32)
    table, (source, target), size = model.lexicon.of_sources, model.sides, model.vocabulary.size
    frequencies = np.random.default_rng(0).uniform(0.001, 0.1, size)
    target.rarities = 1 / frequencies[target.words.values]
    model._add_words(scores, 0, band, np.arange(len(band)), SHAPES)

    def plain(sentence, first, end):
        rows = model.table_rows[0].take(np.array([sentence]))
        other = target.words.take(np.arange(first, end))
        found = [
            sum(
                table.probabilities[entry] * (other.values == word).sum() / frequencies[word]
                for entry in table.words.places(np.array([row]))
                for word in [table.words.values[entry]]
            )
            for row in rows.values
        ]
        total = np.log(table.unexplained[rows.values] + np.array(found) / len(other.values)).sum()
        if end - first == 1:
            own, folds = source.words.take(np.array([sentence])), rows.values[:1] // size
            assert total == pytest.approx(table.evidence(own, folds, other, frequencies)[0])
        return link_model._WORD_WEIGHT * total

    nodes = nodes_of(band)
    for cell, (row, column) in list(enumerate(nodes))[::17]:
        for shape, (down, across) in list(enumerate(SHAPES))[ONE_TO_ONE:]:
            if (row - down, column - across) in nodes:
                expected = sum(plain(n, column - across, column) for n in range(row - down, row))
                assert scores[cell, shape] == pytest.approx(expected, abs=1e-4)
    assert np.abs(scores).max() > 3
