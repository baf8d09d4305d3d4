"""Compare the criteria with their papers' formulas, written out with PyTorch's distributions."""

import pytest
import torch
from torch.distributions import Categorical, kl_divergence
from torch.nn import functional as F
from torch.testing import assert_close

import nmt
from nmt.config.sections.train import TrainConfig
from nmt.training import fused_loss
from nmt.training.batches import Batch
from nmt.training.criteria import ModelWithLoss, cross_entropy, rdrop, simcut
from tests.helpers import Operators, pack, random_model, random_sentences
from tests.training.updates import CPU, first_gradients

BATCH = Batch(*pack(random_sentences([40, 9, 25])), *pack(random_sentences([30, 3, 45], seed=1)))


def ours(model, criterion, **settings):
    config = TrainConfig(criterion=criterion, parts={criterion: settings})
    torch.manual_seed(5)
    loss, sums, _ = ModelWithLoss(model, config, torch.float32)(BATCH, torch.tensor(0.5), 1)
    return 2 * loss, sums


def smoothed(logits):
    wanted = 0.9 * F.one_hot(BATCH.target, 23) + 0.1 / 23
    return -(wanted * logits.log_softmax(1)).sum()


def kl(p, q):
    return kl_divergence(Categorical(logits=p), Categorical(logits=q)).sum()


def assert_same_loss_and_gradients(model, found, expected):
    results = [(x, torch.autograd.grad(x, list(model.parameters()))) for x in (found, expected)]
    assert_close(*results, atol=2e-3, rtol=1e-4)


def test_distillation_from_an_ensemble():
    model, teachers = random_model(), [random_model(seed=seed, d_model=8) for seed in (1, 2)]
    parts = {"distillation": {"alpha": 0.7, "temperature": 2.0}}
    with_loss = ModelWithLoss(
        model, TrainConfig(criterion="distillation", parts=parts), torch.float32
    )
    with_loss.teachers.models = teachers
    loss = with_loss(BATCH, torch.tensor(1.0), 1).loss
    logits = model.logits(BATCH.through(model))
    mean = sum((each.logits(BATCH.through(each)) / 2).softmax(1) for each in teachers).detach() / 2
    expected = 0.3 * smoothed(logits) + 0.7 * 4 * kl(mean.log(), logits / 2)
    assert_same_loss_and_gradients(model, loss, expected)


def test_rdrop():
    model = random_model(dropout=0.3).train()
    loss, sums = ours(model, "rdrop")
    torch.manual_seed(5)
    first, second = (model.logits(BATCH.through(model)) for _ in range(2))
    both_ways = (kl(first, second) + kl(second, first)) / 2
    assert both_ways > 1
    assert_same_loss_and_gradients(model, loss, smoothed(first) + smoothed(second) + 5 * both_ways)
    assert_close(sums["kl"], both_ways.detach())
    assert_close(sums["nll"], F.cross_entropy(first, BATCH.target, reduction="sum").detach())


def test_simcut(monkeypatch):
    model = random_model(dropout=0.0).train()
    loss, sums = ours(model, "simcut", rate=0.2)
    clean, lookup, kept = model.logits(BATCH.through(model)), F.embedding, []

    def with_tokens_cut(ids, table):
        if table is not model.source_weight:  # The table of positions stays whole.
            return lookup(ids, table)
        kept.append(torch.rand(len(ids)) >= 0.2)
        return torch.where(kept[-1][:, None], lookup(ids, table), 0.0)

    monkeypatch.setattr(F, "embedding", with_tokens_cut)
    torch.manual_seed(5)
    cut = model.logits(BATCH.through(model))
    assert len(kept) == 2 and not any(side.all() for side in kept)
    assert_same_loss_and_gradients(model, loss, smoothed(clean) + 3 * kl(clean, cut))
    assert_close(sums["kl"], kl(clean, cut).detach())


@pytest.mark.parametrize("freeze", [[], ["embeddings"]])
@pytest.mark.parametrize("criterion", [cross_entropy, rdrop, simcut])
def test_each_fused_criterion_equals_its_definition_on_plain_logits(criterion, freeze, monkeypatch):
    monkeypatch.setitem(fused_loss._CHUNK_ELEMENTS, "cpu", 1)
    monkeypatch.setattr(fused_loss, "_MIN_CHUNK_ROWS", 12)
    nmt.register("criterion", "plain")(lambda *arguments: criterion(*arguments))
    settings = {"train.freeze": freeze, "model.dropout": 0.2, "model.output_bias": True}
    settings["train.unpadded_attention"] = False  # A plug-in must get the same micro-batches.
    gradients, used_autograd = [], []
    for name in (criterion.__name__, "plain"):
        with Operators() as operators:
            gradients.append(first_gradients(20, settings | {"train.criterion": name}, CPU))
        used_autograd.append("_log_softmax_backward_data" in operators.calls)
    assert used_autograd == [False, True]
    assert_close(*gradients, atol=2e-6, rtol=1e-4)


def test_two_passes_in_bfloat16_come_near_float32():
    model, results = random_model(dropout=0.0).train(), []
    for dtype in (torch.float32, torch.bfloat16):
        torch.manual_seed(5)
        with_loss = ModelWithLoss(model, TrainConfig(criterion="simcut"), dtype)
        (gradient,) = torch.autograd.grad(
            with_loss(BATCH, torch.tensor(1.0), 1)[0], model.output_weight
        )
        results.append(gradient)
    assert 0 < (results[0] - results[1]).norm() < 0.2 * results[0].norm()
