import copy

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import nmt
from nmt.training.distributed.context import DistributedContext
from nmt.training.distributed.workers import run_in_processes
from tests.helpers import Operators, pack, random_model
from tests.model.reference import reference_logits
from tests.training.updates import (
    CPU,
    PAIR_COUNTS,
    an_update,
    an_updater,
    first_gradients,
    in_each_process,
    sentence_pairs,
)


def reference_gradients(count):
    model, (sources, targets) = random_model(), sentence_pairs(count)
    logits = reference_logits(model, sources, targets)
    loss = F.cross_entropy(logits, pack(targets)[0], label_smoothing=0.1)
    return [gradient.numpy() for gradient in torch.autograd.grad(loss, list(model.parameters()))]


@pytest.mark.parametrize("max_tokens", [1, 60, 4096])
def test_micro_batches_do_not_change_the_gradient(max_tokens):
    gradients = first_gradients(20, {"train.max_tokens": max_tokens}, CPU)
    assert_close(gradients, reference_gradients(20), atol=2e-6, rtol=1e-4)


@pytest.fixture(scope="module", params=[2, pytest.param(3, marks=pytest.mark.slow)])
def of_processes(request):
    """Start the processes once, and return what `in_each_process` finds."""
    return run_in_processes(in_each_process, request.param, 120)


def test_processes_do_not_change_the_gradient_even_when_some_have_nothing_to_do(of_processes):
    expected = list(map(reference_gradients, PAIR_COUNTS))
    assert_close(of_processes["gradients"], expected, atol=2e-6, rtol=1e-4)


def test_processes_with_unlike_cards_agree_on_the_precision_and_the_route(of_processes):
    true_norm = sum(float((each**2).sum()) for each in reference_gradients(20)) ** 0.5
    first, second, *others = of_processes["unlike cards"]
    for found in (first, second, *others):
        assert found == ("fp16", True, pytest.approx(true_norm, rel=0.02))


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.15), ("fp16", 0.05)])
def test_mixed_precision_gives_nearly_the_same_gradient(precision, tolerance):
    mixed, exact = (
        torch.cat([torch.tensor(gradient).flatten() for gradient in gradients])
        for gradients in (
            first_gradients(20, {"train.precision": precision}, CPU),
            reference_gradients(20),
        )
    )
    assert mixed.dtype == torch.float32
    assert 1e-5 < (mixed - exact).norm() / exact.norm() < tolerance


def test_clipping_equals_torchs():
    parameters = list(random_model().parameters())
    for parameter, gradient in zip(parameters, reference_gradients(20), strict=True):
        parameter.grad = torch.tensor(gradient)
    assert torch.nn.utils.clip_grad_norm_(parameters, 0.1) > 0.2
    expected = [parameter.grad.numpy() for parameter in parameters]
    assert_close(first_gradients(20, {"optim.clip_norm": 0.1}, CPU), expected, atol=1e-6, rtol=1e-4)


def test_the_moving_average():
    updater = an_updater({"train.ema_decay": 0.3})
    expected = copy.deepcopy(updater.model.state_dict())
    for step, decay in enumerate([2 / 11, 3 / 12, 0.3, 0.3], start=1):
        updater.update(an_update(), step, 1.0)
        for name, weights in updater.model.state_dict().items():
            expected[name] = decay * expected[name] + (1 - decay) * weights
    assert_close(updater.ema_model.state_dict(), expected)


def test_dropout_follows_seed_and_step_alone():
    def loss(seed, step):
        updater = an_updater({"seed": seed}, dropout=0.3)
        torch.seed()
        updater.update(an_update(), step, 1.0)
        return updater.take_statistics()["loss"]

    assert loss(1, 1) == loss(1, 1) != loss(1, 2) != loss(2, 2)


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
@pytest.mark.parametrize("precision", ["float32", "fp16"])
def test_an_update_never_reads_a_value_from_the_device(optimizer, precision):
    extras = {"optim.clip_norm": 1.0, "train.ema_decay": 0.9}
    updater = an_updater({"optim.name": optimizer, "train.precision": precision} | extras)
    reading = Operators.WAITING
    with Operators() as operators:
        updater.update(an_update(), 1, 1.0)
    assert operators.calls["_fused_adamw_"] and not reading & set(operators.calls)
    with Operators() as operators:
        updater.weights_are_finite()
    assert reading & set(operators.calls)


@pytest.mark.parametrize(
    ("wanted", "capabilities", "picked"),
    [
        ("fastest", {"avx512_f": True, "avx512_bf16": True}, "bf16"),
        ("fastest", {"avx512_f": True, "avx512_bf16": False}, "float32"),
        ("fastest", {"neon": True, "bf16": True}, "float32"),
        ("auto", {"avx512_bf16": True}, "float32"),
        ("bf16", {}, "bf16"),
    ],
)
def test_the_precision_on_a_cpu(monkeypatch, wanted, capabilities, picked):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)
    assert an_updater({"train.precision": wanted}).precision == picked


def test_fastest_keeps_float32_for_plugins_and_beside_a_cpu_without_bf16(monkeypatch):
    class BesideAnother(DistributedContext):
        def gather(self, value):
            return [value, "float32" if value == "bf16" else value]

    monkeypatch.setattr("nmt.training.update.cpu_has_bf16", lambda: True)
    nmt.register("activation", "mine")(lambda x: x.relu())
    nmt.register("criterion", "mine")(lambda logits, target, forward: (logits.sum(), {}))
    fastest = {"train.precision": "fastest"}
    assert an_updater(fastest).precision == "bf16"
    assert an_updater(fastest | {"model.activation": "mine"}).precision == "float32"
    assert an_updater(fastest | {"train.criterion": "mine"}).precision == "float32"
    assert an_updater(fastest, BesideAnother(CPU.device)).precision == "float32"
