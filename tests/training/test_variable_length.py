"""The path around the variable-length kernel, with a plain loop in the kernel's place."""

import inspect
import itertools

import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention.varlen import varlen_attn
from torch.testing import assert_close

from nmt.config.settings import Architecture, TrainConfig
from nmt.model.attention_backends import FusedAttention, VariableLengthAttention
from nmt.training.batches import Batch
from nmt.training.criteria import ModelWithLoss
from nmt.training.precision import attention_error, attention_tolerance
from tests.helpers import pack, random_model, random_sentences


def looped(queries, keys, values, query_offsets, key_offsets, _most_q, _most_k, *, window_size):
    rows = []
    spans = (itertools.pairwise(offsets.tolist()) for offsets in (query_offsets, key_offsets))
    for (a, b), (c, d) in zip(*spans, strict=True):
        parts = (part.transpose(0, 1) for part in (queries[a:b], keys[c:d], values[c:d]))
        rows.append(F.scaled_dot_product_attention(*parts, is_causal=window_size == (-1, 0)))
    return torch.cat(rows, dim=1).transpose(0, 1)


@pytest.mark.parametrize("positions", ["sinusoidal", "rotary"])
def test_unpadded_attention_gives_the_same_gradients(positions):
    model, calls = random_model(positions=positions), []
    batch = Batch(*pack(random_sentences([4, 9, 2])), *pack(random_sentences([7, 3, 5], seed=1)))

    def gradients(backend):
        with_loss = ModelWithLoss(model, TrainConfig(), torch.float32)
        loss, _ = with_loss(batch.with_backend(backend), torch.ones(()), 1)
        return torch.autograd.grad(loss, list(model.parameters()))

    counting = VariableLengthAttention(lambda *a, **k: calls.append(1) or looped(*a, **k))
    assert_close(gradients(counting), gradients(FusedAttention()), atol=1e-5, rtol=1e-4)
    assert len(calls) == 6


def passes_the_check(kernel, dtype):
    shape, backend = Architecture(d_model=64, heads=4), VariableLengthAttention(kernel)
    return attention_error(backend, shape, torch.device("cpu"), dtype) < attention_tolerance(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_check_allows_rounding_and_no_more(dtype):
    slightly_off = 1 + 3 * attention_tolerance(dtype)

    def with_wrong_gradient(queries, *rest, **options):
        scaled = queries * slightly_off
        return looped(scaled + (queries - scaled).detach(), *rest, **options)

    assert passes_the_check(looped, dtype)
    assert not passes_the_check(lambda *a, **_: looped(*a, window_size=None), dtype)
    assert not passes_the_check(lambda *a, **k: looped(*a, **k) * slightly_off, dtype)
    assert not passes_the_check(with_wrong_gradient, dtype)


def test_pytorchs_kernel_takes_the_arguments_that_it_is_given():
    """It runs on CUDA only, but its signature can be checked here."""

    def bound_like_the_real_one(*arguments, **options):
        named = inspect.signature(varlen_attn).bind(*arguments, **options).arguments
        order = ("query", "key", "value", "cu_seq_q", "cu_seq_k", "max_q", "max_k")
        return looped(*map(named.get, order), window_size=named["window_size"])

    assert passes_the_check(bound_like_the_real_one, torch.float32)
