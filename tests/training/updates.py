"""Single updates on made-up pairs, for tests of the learner on any device."""

import numpy as np
import torch

from nmt.config import Config
from nmt.data.pairs import Pairs
from nmt.data.tokens import Sentences
from nmt.progress import Silent
from nmt.schema import build
from nmt.training.batches import Selection
from nmt.training.cluster import Cluster
from nmt.training.learner import Learner
from tests.helpers import EOS, random_model, random_sentences

CPU = Cluster(torch.device("cpu"))


def sentence_pairs(count, seed=0):
    lengths = np.random.default_rng(seed).integers(2, 15, (2, count))
    return random_sentences(lengths[0], seed=seed), random_sentences(lengths[1], seed=seed + 1)


def an_update(count=20, seed=0):
    sides = [[s[:-1] for s in side] for side in sentence_pairs(count, seed)]
    pairs = Pairs.joining([tuple(Sentences.from_lists(side, EOS) for side in sides)])
    return Selection(pairs, np.arange(count))


def a_learner(settings=(), cluster=CPU, **architecture):
    config = build(Config, {"optim.lr": 0.01, "train.max_tokens": 60} | dict(settings))
    return Learner(random_model(**architecture), config, cluster, Silent())


def first_gradients(count, settings, cluster):
    learner = a_learner(settings, cluster)
    learner.gradients.warm_up(14)
    learner.update(an_update(count), step=1, rate_factor=1.0)
    return [parameter.grad.cpu().numpy().copy() for parameter in learner.parameters]


def gradients_of_several_updates(counts, cluster):
    return [first_gradients(count, {}, cluster) for count in counts]
