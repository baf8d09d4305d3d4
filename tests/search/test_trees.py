"""These tests compare search within the grammar of trees with a list of all trees."""

import itertools

import numpy as np
import pytest
import torch

from nmt.config.sections.search import SearchConfig
from nmt.parsing.linearise import build_tree
from nmt.search.beams import Request, TreeRequest
from nmt.tokenizers.trees import TreeTokenizer
from tests.helpers import EOS, random_model
from tests.search.common import full_log_probs, search

SYMBOLS = TreeTokenizer.learn(["(TOP (A (B (XX x))))"], with_tags=False)


def all_trees(words, most_symbols):
    """Yield every string of symbols that is a tree without any repair."""
    for length in range(1, most_symbols + 1):
        for ids in itertools.product(range(4, SYMBOLS.size), repeat=length):
            if build_tree(SYMBOLS.labels(ids), ["w"] * words).spans[0].label == "TOP":
                yield list(ids)


def model_of_trees(seed):
    return random_model(vocab_size=SYMBOLS.size, seed=seed)


@pytest.mark.parametrize(("words", "limit"), [(1, 5), (2, 6), (3, 6)])
def test_a_wide_beam_finds_every_tree_in_the_order_of_its_score(words, limit):
    model, source, trees = model_of_trees(words), [5, 7, 4], list(all_trees(words, limit))
    found = full_log_probs(model, [*source, EOS], [[*ids, EOS] for ids in trees])
    scores = [
        float(own.gather(1, torch.tensor([*ids, EOS])[:, None]).sum()) / (len(ids) + 1)
        for own, ids in zip(found, trees, strict=True)
    ]
    limits = {"max_len_a": 0, "max_len_b": limit, "lenpen": 1, "length_penalty": "power"}
    config = SearchConfig(beam=200, nbest=200, **limits)
    request = Request(source, tree=TreeRequest(SYMBOLS.brackets, words))
    (hypotheses,) = search([model], [request], config)
    assert len(trees) > 5 and sorted(each.ids for each in hypotheses) == sorted(trees)
    assert hypotheses[0].ids == trees[np.argmax(scores)]
    assert [each.score for each in hypotheses] == pytest.approx(sorted(scores)[::-1], abs=1e-4)


@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 3}, {"sampling": True, "nbest": 3}])
def test_whatever_the_model_wants_and_however_short_the_limit_no_tree_needs_repair(options):
    counts = range(1, 25)
    requests = [Request([4] * n, seed=n, tree=TreeRequest(SYMBOLS.brackets, n)) for n in counts]
    config = SearchConfig(max_len_a=0, max_len_b=20, batch_size=5, **options)
    for count, found in zip(counts, search([model_of_trees(0)], requests, config), strict=True):
        trees = [build_tree(SYMBOLS.labels(each.ids), ["w"] * count) for each in found]
        assert {tree.spans[0].label for tree in trees} == {"TOP"}
