"""These helpers search as nmt does, and give a plain reference to compare with."""

import numpy as np
import pytest
import torch

from nmt.progress import Reporter
from nmt.search import scheduling
from nmt.search.beams import Request
from nmt.search.decoder import Decoder
from tests.helpers import PAD, START, UNK, pack, random_sentences

BANNED = [PAD, UNK, START]


def search(models, requests, config):
    return scheduling.search(Decoder.fastest(models, Reporter()), requests, BANNED, config)


@torch.no_grad()
def full_log_probs(model, source, targets):
    """Return each target's log-probabilities [length, vocabulary], computed without a cache."""
    states = model(*pack([source] * len(targets)), *pack(targets))
    return model.logits(states).log_softmax(-1).split([len(target) for target in targets])


def mixed_requests(count, terms=False):
    """Make requests of many lengths. Every third has a prefix."""
    lengths = np.random.default_rng(0).integers(2, 14, count)
    return [
        Request(source[:-1], [5, UNK, 6] * (n % 3 == 0), [(7, 8)] * terms, seed=n)
        for n, source in enumerate(random_sentences(lengths))
    ]


def assert_same_results(found, expected):
    assert [[h.ids for h in own] for own in found] == [[h.ids for h in own] for own in expected]
    scores = ([h.score for own in each for h in own] for each in (found, expected))
    assert next(scores) == pytest.approx(next(scores), abs=1e-4)
