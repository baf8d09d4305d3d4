"""Single updates on made-up pairs, for tests of the updater on any device."""

import numpy as np
import torch

from nmt.config.settings import Config
from nmt.config.validation import build
from nmt.data.token_files import Pairs, Sentences
from nmt.progress import Silent
from nmt.training.batches import GlobalBatch
from nmt.training.distributed import DistributedContext
from nmt.training.update import Updater
from tests.helpers import EOS, random_model, random_sentences

CPU = DistributedContext(torch.device("cpu"))


def sentence_pairs(count, seed=0):
    lengths = np.random.default_rng(seed).integers(2, 15, (2, count))
    return random_sentences(lengths[0], seed=seed), random_sentences(lengths[1], seed=seed + 1)


def an_update(count=20, seed=0):
    sides = [[s[:-1] for s in side] for side in sentence_pairs(count, seed)]
    pairs = Pairs.joining([tuple(Sentences.from_lists(side, EOS) for side in sides)])
    return GlobalBatch(pairs, np.arange(count))


def an_updater(settings=(), distributed=CPU, **architecture):
    config = build(Config, {"optim.lr": 0.01, "train.max_tokens": 60} | dict(settings))
    return Updater(random_model(**architecture), config, distributed, Silent())


def first_gradients(count, settings, distributed):
    updater = an_updater(settings, distributed)
    updater.warm_up(14, [an_update(count)])
    updater.update(an_update(count), step=1, rate_factor=1.0)
    return [parameter.grad.cpu().numpy().copy() for parameter in updater.parameters]


def gradients_of_several_updates(counts, distributed):
    return [first_gradients(count, {}, distributed) for count in counts]
