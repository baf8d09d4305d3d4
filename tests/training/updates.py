"""Make single updates on made-up pairs, for tests of the updater on any device."""

import contextlib
from unittest import mock

import numpy as np
import torch
from torch.nn import functional as F

from nmt.config.settings import Config
from nmt.config.validation import build
from nmt.data.pairs import Pairs
from nmt.data.token_files import Sentences
from nmt.progress import Silent
from nmt.training import update
from nmt.training.batches import GlobalBatch
from nmt.training.distributed.context import DistributedContext
from nmt.training.execution import autotuning, cuda_graph_runner, plan, runner_factory
from nmt.training.update import Updater
from tests.helpers import EOS, random_model, random_sentences
from tests.recording import CpuRecorder

CPU = DistributedContext(torch.device("cpu"))
PAIR_COUNTS = [1, 2, 23]  # In the smallest update, some processes get no pair.


def masked(queries, keys, values, query_offsets, key_offsets, longest, causal, dropout, bias):
    """Stand in for a variable-length kernel, by attending over the whole batch with a mask."""
    own, other = (
        torch.searchsorted(offsets, torch.arange(len(tokens), dtype=torch.int32), right=True)
        for offsets, tokens in ((query_offsets, queries), (key_offsets, keys))
    )
    mask = own[:, None] == other
    mask = mask.tril() if causal else mask
    if bias is not None:
        distances = torch.arange(len(keys)) - torch.arange(len(queries))[:, None]
        mask = bias[:, distances.clamp(1 - longest, longest - 1) + longest - 1].where(
            mask, -torch.inf
        )
    by_head = (each.transpose(0, 1).float() for each in (queries, keys, values))
    return F.scaled_dot_product_attention(*by_head, mask, dropout).transpose(0, 1).to(queries.dtype)


@contextlib.contextmanager
def as_on_a_gpu(recorder=CpuRecorder, **kernels):
    """Let a CPU take a GPU's routes. Only the kernels that are named exist, or else flash."""
    kernels = kernels or {"flash": masked}
    makers = {name: lambda name=name: kernels[name] for name in plan.ATTENTION_KERNELS}
    with (
        mock.patch.object(autotuning, "has_gpu_routes", return_value=True),
        mock.patch.dict(plan.ATTENTION_KERNELS, makers),
        mock.patch.object(cuda_graph_runner, "Recorder", recorder),
    ):
        yield


def sentence_pairs(count, seed=0):
    lengths = np.random.default_rng(seed).integers(2, 15, (2, count))
    return random_sentences(lengths[0], seed=seed), random_sentences(lengths[1], seed=seed + 1)


def an_update(count=20, seed=0):
    sides = [[s[:-1] for s in side] for side in sentence_pairs(count, seed)]
    pairs = Pairs.of(*(Sentences.from_lists(side, EOS) for side in sides))
    return GlobalBatch(pairs, np.arange(count))


def an_updater(settings=(), distributed=CPU, reporter=None, **architecture):
    usual = {"optim.lr": 0.01, "train.max_tokens": 60, "train.max_length": 14}
    config = build(Config, usual | dict(settings))
    return Updater(random_model(**architecture), config, distributed, reporter or Silent())


def first_gradients(count, settings, distributed):
    updater = an_updater(settings, distributed)
    updater.warm_up(14, [an_update(count)])
    updater.update(an_update(count), step=1, rate_factor=1.0)
    return [parameter.grad.cpu().numpy().copy() for parameter in updater.parameters]


def in_each_process(distributed):
    gradients = [first_gradients(count, {}, distributed) for count in PAIR_COUNTS]
    return {"gradients": gradients, "unlike cards": on_unlike_cards(distributed)}


def on_unlike_cards(distributed):
    """Rank 0 acts as a new card, and the others lack bf16, unpadded attention and a compiler.

    Each rank reports its precision, whether it takes the plain route, and its gradient's norm.
    """
    is_new = distributed.rank == 0

    def compiled_layers():
        return lambda layer, *arguments: layer(*arguments) if is_new else 1 / 0

    with (
        mock.patch.object(update, "pick_precision", return_value="bf16" if is_new else "fp16"),
        as_on_a_gpu(flash=masked if is_new else None),
        mock.patch.object(runner_factory, "compiled_layers", compiled_layers),
    ):
        updater = an_updater({"train.compile": True}, distributed)
        updater.warm_up(14, [an_update()])
    updater.update(an_update(), step=1, rate_factor=1.0)
    is_plain = updater.plan == plan.Plan()
    norm = updater.take_statistics()["gradient_norm"]
    return distributed.gather((updater.precision, is_plain, norm))
