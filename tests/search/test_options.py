"""These tests compare each option of search with enumeration, on random models."""

import itertools
import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import sentence_chrf

from nmt.config.sections.search import SearchConfig
from nmt.inference.glossary import Glossary
from nmt.inference.mbr import pairwise_chrf
from nmt.search.beams import Request
from tests.helpers import EOS, random_model
from tests.search.common import BANNED, full_log_probs, search

SOURCE = [4, 6, 5]


def tiny(seed):
    return random_model(vocab_size=7, seed=seed, tie_embeddings="none")


def run(models, requests, **settings):
    return search(models, requests, SearchConfig(max_len_a=0, **settings))


def ranked(models, longest, allowed=lambda ids: True):
    """List every allowed output with its score, the best first."""
    outputs = (t for n in range(1, longest + 1) for t in itertools.product([4, 5, 6], repeat=n))
    targets = [[*ids, EOS] for ids in outputs if allowed(ids)]
    by_model = zip(
        *(full_log_probs(model, [*SOURCE, EOS], targets) for model in models), strict=True
    )
    scores = [
        torch.stack(rows).exp().mean(0).log()[range(len(t)), t].sum().item()
        / ((5 + len(t)) / 6) ** 0.6
        for t, rows in zip(targets, by_model, strict=True)
    ]
    return sorted(zip(scores, (t[:-1] for t in targets), strict=True), reverse=True)


def assert_same(found, expected):
    assert [each.ids for each in found] == [ids for _, ids in expected]
    assert [each.score for each in found] == pytest.approx([s for s, _ in expected], abs=1e-4)


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_an_n_best_list_of_a_model_or_an_ensemble_equals_exhaustive_search(seed, members):
    models = [tiny(seed + 10 * member) for member in range(members)]
    (found,) = run(models, [Request(SOURCE)], beam=108, nbest=6, max_len_b=4)
    assert_same(found[:6], ranked(models, 4)[:6])


def contains(ids, term):
    return any(tuple(ids[i : i + len(term)]) == term for i in range(len(ids)))


@pytest.mark.parametrize("terms", [[(6,)], [(5, 5)], [(4, 5), (6,)], [(4, 4, 5)], [(5, 6), (6, 4)]])
@pytest.mark.parametrize("seed", range(3))
def test_constrained_search_equals_exhaustive_search(seed, terms):
    models, request, longest = [tiny(seed)], Request(SOURCE, terms=terms), 2 + sum(map(len, terms))
    expected = ranked(models, longest, lambda ids: all(contains(ids, term) for term in terms))
    assert_same(run(models, [request], beam=250, max_len_b=2)[0][:1], expected[:1])
    narrowest = run(models, [request], beam=1, glossary_beam=1, max_len_b=2)[0][0]
    assert all(contains(narrowest.ids, term) for term in terms)


@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_a_prefix_with_blocked_repeats_equals_exhaustive_search(seed, n):
    def allowed(ids):
        ngrams = [ids[i : i + n] for i in range(len(ids) - n + 1)]
        return ids[:2] == (6, 4) and len(set(ngrams)) == len(ngrams)

    models, requests = [tiny(seed)], [Request(SOURCE, [6, 4]), Request(SOURCE)]
    found, _ = run(models, requests, beam=81, nbest=2, no_repeat_ngram=n, max_len_b=3)
    assert_same(found[:2], ranked(models, 5, allowed)[:2])


@pytest.mark.parametrize(
    "shaping",
    [{}, {"temperature": 0.5}, {"top_k": 2}, {"top_p": 0.7}, {"epsilon": 0.15}, {"epsilon": 0.99}],
)
def test_sampled_frequencies_match_the_distribution(shaping):
    model = random_model(vocab_size=300, tie_embeddings="none", output_bias=True)
    model.output_bias.data[[5, 130, 131, 299]] += 6  # These lie in several blocks of the draw.
    log_probs = full_log_probs(model, [*SOURCE, EOS], [[EOS]])[0][0]
    log_probs[[*BANNED, EOS]] = -math.inf
    chances, tokens = (log_probs / shaping.get("temperature", 1)).softmax(0).sort(descending=True)
    kept = shaping.get("top_k") or 1 + int((chances.cumsum(0) < shaping.get("top_p", 2)).sum())
    if "epsilon" in shaping:
        kept = max(1, int((log_probs.exp() >= shaping["epsilon"]).sum()))
        assert kept < 4
    chances = chances[:kept] / chances[:kept].sum()

    requests = [Request(SOURCE, seed=seed) for seed in range(100)]
    found = run([model], requests, sampling=True, nbest=40, max_len_b=1, **shaping)
    counts = Counter(each.ids[0] for samples in found for each in samples)
    assert counts.total() == 4000 and set(counts) <= set(tokens[:kept].tolist())
    for token, chance in zip(tokens.tolist(), chances.tolist(), strict=False):
        assert abs(counts[token] - 4000 * chance) <= 4 * math.sqrt(4000 * chance) + 2


@given(st.lists(st.text("abä c", max_size=12), min_size=1, max_size=4))
def test_pairwise_chrf_is_sacrebleus(texts):
    expected = [sentence_chrf(first, [second]).score for first in texts for second in texts]
    assert pairwise_chrf(texts, 2).flatten().tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("line", "terms"),
    [
        ("Dog, dogs and a hotdog.", ["Hund"]),
        ("The red  cross is red", ["Rotes Kreuz", "rot"]),
        ("Tell us about C++.", ["C-Plus"]),
        ("他是医生。The US", ["Arzt", "USA"]),
        ("किताब", []),
    ],
)
def test_a_glossary_matches_whole_words(line, terms):
    entries = {"dog": "Hund", "red": "rot", "red cross": "Rotes Kreuz", "US": "USA"}
    entries |= {"C++": "C-Plus", "医生": "Arzt", "क": "K"}
    assert Glossary((*entry, "") for entry in entries.items()).terms_for(line) == terms
