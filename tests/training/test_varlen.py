"""The path around the variable-length kernel, with a plain loop in the kernel's place."""

import itertools

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from nmt.training.batches import Batch
from nmt.training.gradients import Objective
from nmt.training.varlen import stock_kernel, try_variable_length
from tests.helpers import pack, random_model, random_sentences


def looped(queries, keys, values, query_offsets, key_offsets, _most_q, _most_k, *, window_size):
    rows = []
    spans = (itertools.pairwise(offsets.tolist()) for offsets in (query_offsets, key_offsets))
    for (a, b), (c, d) in zip(*spans, strict=True):
        parts = (part.transpose(0, 1) for part in (queries[a:b], keys[c:d], values[c:d]))
        rows.append(F.scaled_dot_product_attention(*parts, is_causal=window_size == (-1, 0)))
    return torch.cat(rows, dim=1).transpose(0, 1)


def test_unpadded_attention_gives_the_same_gradients():
    model, calls = random_model(), []
    batch = Batch(*pack(random_sentences([4, 9, 2])), *pack(random_sentences([7, 3, 5], seed=1)))

    def gradients(unpadded):
        loss, _ = Objective(model, 0.1, torch.float32, unpadded)(batch, torch.ones(()))
        return torch.autograd.grad(loss, list(model.parameters()))

    expected = gradients(False)
    assert try_variable_length(
        model, lambda *a, **k: calls.append(1) or looped(*a, **k), torch.float32
    )
    calls.clear()
    assert_close(gradients(True), expected, atol=1e-4, rtol=1e-4)
    assert_close(gradients(False), expected)
    assert len(calls) == 6


@pytest.mark.parametrize("kernel", [stock_kernel(), lambda *a, **_: looped(*a, window_size=None)])
def test_a_kernel_that_is_missing_here_or_wrong_is_not_used(kernel):
    assert not try_variable_length(random_model(), kernel, torch.float32)
