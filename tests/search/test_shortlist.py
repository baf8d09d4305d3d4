"""These tests compare search with a shortlist with every output that the shortlist allows."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
import torch

from nmt.config.sections.search import SearchConfig
from nmt.data.token_files import Sentences
from nmt.model.shortlist import Shortlist
from nmt.progress import Reporter
from nmt.search import scheduling
from nmt.search.beams import Request
from nmt.search.decoder import Decoder
from nmt.search.shortlist import ShortlistedOutput
from tests.helpers import EOS, random_model
from tests.search.common import BANNED, assert_same_results, full_log_probs, mixed_requests


def as_shortlist(common, lists):
    offsets = np.cumsum([0, *map(len, lists)])
    return Shortlist(
        np.array(common), Sentences(np.fromiter(itertools.chain(*lists), int), offsets)
    )


def search(models, lists, requests, config, is_plain=False):
    decoder = Decoder.plain(models) if is_plain else Decoder.fastest(models, Reporter())
    output = ShortlistedOutput(decoder, lists, BANNED)
    return scheduling.search(decoder, requests, BANNED, config, shortlist=output)


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("is_plain", [False, True])
def test_a_wide_beam_finds_every_output_over_the_allowed_pieces(members, is_plain):
    models = [random_model(seed=seed, output_bias=True) for seed in range(members)]
    lists = [[] for _ in range(23)]
    lists[10], lists[11], lists[12] = [20, 15], [15, 9], [21]
    requests = [Request([10, 11], copies=[11]), Request([13]), Request([12, 12])]
    config = SearchConfig(beam=200, nbest=200, lenpen=0, max_len_a=0, max_len_b=3)
    found = search(models, as_shortlist([7], lists), requests, config, is_plain)

    for request, own, pieces in zip(
        requests, found, ([7, 9, 11, 15, 20], [7], [7, 21]), strict=True
    ):
        outputs = [[*ids, EOS] for n in (1, 2, 3) for ids in itertools.product(pieces, repeat=n)]
        is_allowed = torch.isin(torch.arange(23), torch.tensor([*pieces, EOS, *BANNED]))
        expected = {}
        by_model = (full_log_probs(model, [*request.source, EOS], outputs) for model in models)
        for output, *steps in zip(outputs, *by_model, strict=True):
            mean = torch.stack(steps).masked_fill(~is_allowed, -math.inf).softmax(2).mean(0)
            expected[tuple(output[:-1])] = float(mean[range(len(output)), output].log().sum())
        assert {tuple(h.ids): h.score for h in own} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"beam": 1}, {"beam": 3, "no_repeat_ngram": 2}, {"sampling": True, "nbest": 2}, {"terms": 1}],
    ids=lambda options: list(options)[-1],
)
def test_a_result_does_not_depend_on_the_batch_and_keeps_its_prefix_and_terms(options):
    model, random = random_model(vocab_size=900), np.random.default_rng(0)
    # The vocabularies differ much in size, and none has the prefix or the term.
    lists = as_shortlist([4], [random.integers(9, 900, random.integers(80)) for _ in range(900)])
    settings = {key: value for key, value in options.items() if key != "terms"}
    config = SearchConfig(max_len_a=1, max_len_b=3, batch_size=4, glossary_beam=4, **settings)
    requests = mixed_requests(10, terms="terms" in options)
    together = search([model], lists, requests, config)
    assert_same_results(together, [search([model], lists, [r], config)[0] for r in requests])
    for request, (best, *_) in zip(requests, together, strict=True):
        assert best.ids[: len(request.prefix)] == request.prefix
        assert all(term in itertools.pairwise(best.ids) for term in request.terms)
        assert not set(BANNED) & set(best.ids[len(request.prefix) :])


def test_a_shortlist_of_all_pieces_changes_nothing():
    model, config = random_model(), SearchConfig(beam=3, max_len_b=4)
    requests = [dataclasses.replace(each, copies=range(23)) for each in mixed_requests(40)]
    plain = scheduling.search(Decoder.plain([model]), requests, BANNED, config)
    assert_same_results(search([model], as_shortlist([9], [[]] * 23), requests, config), plain)
