"""These tests compare the training kernels with references, on a card or in Triton's interpreter.

`test_training_kernels.py` runs this file in a process of its own, since the interpreter must be
turned on before Triton is imported.
"""

import functools
import itertools
import os

import pytest
import torch
from torch.distributions import Categorical, kl_divergence
from torch.nn import functional as F
from torch.testing import assert_close

from nmt.config.sections.train import TrainConfig
from nmt.kernels.cuda import loss as loss_kernel
from nmt.kernels.cuda.attention import short_attention
from nmt.model.attention_backends import VariableLengthAttention
from nmt.training.batches import Batch, Route
from nmt.training.criteria import ModelWithLoss
from nmt.training.execution import checks
from nmt.training.execution.plan import compiled_whole, project_at_once
from nmt.training.fused_loss import OutputWeights, fused_loss
from nmt.training.loss_gradients import Weights
from tests.helpers import pack, random_model, random_sentences

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
# The interpreter has no bf16.
DTYPES = [torch.float32, torch.float16, *([torch.bfloat16] if DEVICE == "cuda" else [])]
LONGEST, HEADS = 70, 2
# The quick tests still reach half precision, through the checks that a run makes.
in_each_precision = pytest.mark.parametrize(
    "dtype", [DTYPES[0], *(pytest.param(each, marks=pytest.mark.slow) for each in DTYPES[1:])]
)


def offsets_of(lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=DEVICE)


def by_the_formula(q, k, v, query_lengths, key_lengths, causal, bias, kept=None):
    rows = []
    parts = q.split(query_lengths), k.split(key_lengths), v.split(key_lengths)
    for number, (queries, keys, values) in enumerate(zip(*parts, strict=True)):
        scores = torch.einsum("ihd,jhd->hij", queries, keys) / queries.size(2) ** 0.5
        distances = torch.arange(len(keys))[None] - torch.arange(len(queries))[:, None]
        if bias is not None:
            scores = scores + bias[:, distances + LONGEST - 1]
        if causal:
            scores = scores.masked_fill(distances.to(DEVICE) > 0, -torch.inf)
        weights = scores.softmax(2) * (1 if kept is None else kept[number])
        rows.append(torch.einsum("hij,jhd->ihd", weights, values))
    return torch.cat(rows)


def assert_near(found, expected, dtype):
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() < checks.kernel_tolerance(dtype) * exact.norm()


def with_gradients(attend, inputs, upstream):
    leaves = [each.detach().requires_grad_() for each in inputs]
    output = attend(*leaves)
    return [output, *torch.autograd.grad(output, leaves, upstream.to(output.dtype))]


@in_each_precision
@pytest.mark.parametrize(
    ("kind", "d", "tile"),
    [
        ("cross", 64, 32),
        ("causal", 24, 32),
        ("biased", 16, 32),
        pytest.param("causal", 8, 16, marks=pytest.mark.slow),
    ],
)
def test_attention(dtype, kind, d, tile):
    torch.manual_seed(0)
    queries = [1, LONGEST, 32, 33, 5]
    keys = [40, 3, 1, LONGEST, 32] if kind == "cross" else queries
    q, upstream = torch.randn(2, sum(queries), HEADS, d, device=DEVICE).to(dtype)
    # As in the model, keys and values are parts of one wider matrix.
    k, v = torch.randn(sum(keys), 2, HEADS, d, device=DEVICE).to(dtype).unbind(1)
    bias = [torch.randn(HEADS, 2 * LONGEST - 1, device=DEVICE)] if kind == "biased" else []

    def ours(q, k, v, bias=None):
        offsets = offsets_of(queries), offsets_of(keys)
        return short_attention(q, k, v, *offsets, LONGEST, kind == "causal", 0.0, bias, tile)

    def exact(q, k, v, bias=None):
        return by_the_formula(q, k, v, queries, keys, kind == "causal", bias)

    expected = with_gradients(exact, [each.double() for each in (q, k, v, *bias)], upstream)
    assert_near(with_gradients(ours, [q, k, v, *bias], upstream), expected, dtype)


def test_dropout_has_its_rate_and_the_same_masks_in_both_passes():
    lengths, d, rate = [40, 7, 40], 64, 0.25
    offsets = offsets_of(lengths)

    def ours(q, k, v, seed=1):
        torch.manual_seed(seed)
        return short_attention(q, k, v, offsets, offsets, LONGEST, False, rate, None)

    q, k, v, upstream = torch.randn(4, sum(lengths), HEADS, d, device=DEVICE)
    # With one-hot values, the output is the weights themselves.
    one_hot = torch.cat([torch.eye(n, d, device=DEVICE) for n in lengths])[:, None].repeat(
        1, HEADS, 1
    )
    shown = ours(q, k, one_hot).split(lengths)
    masks = [each[:, :, : len(each)].transpose(0, 1) > 0 for each in shown]
    assert masks[0].float().mean().item() == pytest.approx(1 - rate, abs=0.03)
    for first, second in ((masks[0], masks[2]), masks[0], masks[0][0].chunk(2)):
        assert (first == second).float().mean().item() == pytest.approx(0.625, abs=0.06)
    assert not torch.equal(ours(q, k, v), ours(q, k, v, seed=2))
    exact = functools.partial(
        by_the_formula,
        query_lengths=lengths,
        key_lengths=lengths,
        causal=False,
        bias=None,
        kept=[mask / (1 - rate) for mask in masks],
    )
    expected = with_gradients(exact, [each.double() for each in (q, k, v)], upstream)
    assert_near(with_gradients(ours, [q, k, v], upstream), expected, torch.float32)


@in_each_precision
@pytest.mark.parametrize("weights", [None, Weights(1.0, 2.5, 2.5), Weights(0.0, 3.0, 0.0)])
def test_the_loss(monkeypatch, dtype, weights):
    monkeypatch.setattr(loss_kernel, "BLOCK", 32)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)  # This adds columns.
    torch.manual_seed(0)
    shapes = (2 if weights else 1, 9, 8), (75, 8), (75,)
    # Products of such numbers need no rounding.
    leaves = [torch.randint(-2, 3, each, device=DEVICE).div(2).requires_grad_() for each in shapes]
    states, weight, bias = leaves
    targets, is_real = torch.randint(75, (9,), device=DEVICE), torch.arange(9, device=DEVICE) < 7
    output, scale = OutputWeights(weight, bias, weight), torch.tensor(8.0, device=DEVICE)
    found, sums = fused_loss(
        states, output, targets, 0.1, scale, dtype, is_real, weights or Weights(), True
    )

    p, *second = F.linear(states[:, :7], weight, bias)
    entropy = functools.partial(F.cross_entropy, target=targets[:7], reduction="sum")
    loss, kl = entropy(p, label_smoothing=0.1), [0 * scale] * 2
    if weights:
        both = Categorical(logits=p), Categorical(logits=second[0])
        kl = [kl_divergence(*both).sum(), kl_divergence(*both[::-1]).sum()]
        terms = entropy(second[0], label_smoothing=0.1), *kl
        loss = loss + sum(factor * term for factor, term in zip(weights, terms, strict=True))
    assert_close(sums, torch.stack([loss, entropy(p), *kl]).detach(), atol=1e-4, rtol=1e-4)
    assert_near(torch.autograd.grad(found, leaves), torch.autograd.grad(8 * loss, leaves), dtype)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_they_pass_the_checks_that_a_run_makes(dtype):
    model = random_model(positions="relative", attention_dropout=0.1).to(DEVICE)
    checks.check_attention(VariableLengthAttention(LONGEST, short_attention), model, dtype)
    for passes in (1, 2):
        checks.check_triton_loss(model, passes, dtype)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_whole_model_with_a_score_bias_gets_the_plain_gradients(compiled):
    model = (
        random_model(positions="relative", encoder_layers=1, decoder_layers=1).to(DEVICE).train()
    )
    sides = random_sentences([4, 9, 2]), random_sentences([7, 3, 5], seed=1)
    batch = Batch(*pack(sides[0], DEVICE), *pack(sides[1], DEVICE))
    plain = ModelWithLoss(model, TrainConfig(criterion="rdrop"), torch.float32)
    fast = compiled_whole(plain) if compiled else plain
    route = Route(VariableLengthAttention(9, short_attention), project_sources=project_at_once)
    scale = torch.ones((), device=DEVICE)
    losses = plain(batch, scale, 1)[0], fast(batch.along(route), scale, 1, None, True)[0]
    expected, found = (torch.autograd.grad(each, list(model.parameters())) for each in losses)
    assert_close(found, expected, atol=1e-4, rtol=1e-3)
