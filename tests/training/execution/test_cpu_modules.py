"""Compare training on the CPU's kernels with training on the model's own modules."""

import json

import pytest
import torch
from torch.testing import assert_close

from nmt.model.lora import AdaptedTransformer
from nmt.training import update
from nmt.training.execution import checks, cpu_modules
from nmt.training.execution.plan import PADDED, Plan
from tests.helpers import MICRO
from tests.kernels.test_cpu_training import on_threads
from tests.training.updates import an_update, an_updater

UNPADDED = Plan("numba", cpu_kernels=True)


@pytest.fixture(params=[True, False], ids=["own products", "PyTorch's products"])
def has_own_products(request, monkeypatch):
    monkeypatch.setattr(cpu_modules, "BEATS_PYTORCH", request.param)
    return request.param


def warmed_up(settings=(), **architecture):
    updater = an_updater(settings, **architecture)
    updater.warm_up(14, [an_update()])
    return updater


def gradients_of(updater, step=1):
    updater.update(an_update(), step, rate_factor=0.0)
    return [each.grad.clone() for each in updater.parameters], updater.take_statistics()


@pytest.mark.parametrize(
    ("architecture", "attention"),
    [
        ({}, "numba"),
        ({"pre_norm": True, "embedding_norm": True, "output_bias": True}, "numba"),
        ({"norm": "rms_norm", "feed_forward": "swiglu", "positions": "rotary"}, "numba"),
        ({"positions": "relative", "pre_norm": True}, PADDED),
        ({"d_k": 6, "d_v": 10}, PADDED),
    ],
)
def test_the_kernels_give_the_plain_gradients(has_own_products, architecture, attention):
    updater = warmed_up(**architecture)
    assert updater.plan == Plan(attention, cpu_kernels=True)
    expected = gradients_of(an_updater(**architecture))
    assert_close(gradients_of(updater), expected, atol=1e-5, rtol=1e-4)


def test_they_give_an_adapters_gradients(has_own_products, monkeypatch):
    def with_adapters(model, _patterns):
        model.__class__, model.new_rows = AdaptedTransformer, torch.nn.ParameterDict()
        model.add_adapters(rank=3, new_rows=[5, 5], seed=0)
        for name, tensor in model.adapter().items():
            if name.endswith(".up"):
                tensor.normal_(std=0.02, generator=torch.Generator().manual_seed(0))

    monkeypatch.setattr(update, "freeze", with_adapters)
    updater = warmed_up()
    assert updater.plan == UNPADDED
    assert_close(gradients_of(updater), gradients_of(an_updater()), atol=1e-5, rtol=1e-4)


def test_bf16_stays_close_and_only_pytorchs_products_get_filler(has_own_products):
    updater = warmed_up({"train.precision": "bf16"})
    assert updater.plan == UNPADDED
    assert updater.runner.pads_to_buckets != has_own_products
    found, expected = (
        torch.cat([each.flatten() for each in gradients_of(own)[0]])
        for own in (updater, an_updater())
    )
    assert 1e-4 < (found - expected).norm() / expected.norm() < 0.1


def test_only_the_step_decides_the_masks(has_own_products):
    rates = dict.fromkeys(["dropout", "attention_dropout", "activation_dropout"], 0.2)
    updater = warmed_up(**rates)
    assert updater.plan == UNPADDED
    first, second = gradients_of(updater, step=1)[0], gradients_of(updater, step=2)[0]
    assert not torch.allclose(first[0], second[0], atol=1e-4)
    resumed = warmed_up({"train.checkpoint_activations": True}, **rates)
    with on_threads(3):
        assert_close(gradients_of(resumed, step=2)[0], second, rtol=0, atol=0)


def test_a_wrong_kernel_is_left_out(monkeypatch):
    exact = cpu_modules._as_norm
    monkeypatch.setattr(cpu_modules, "_as_norm", lambda norm: exact(norm)._replace(centres=False))
    updater = warmed_up()
    assert updater.plan == Plan() and "differs" in updater.race[str(UNPADDED)]


def test_the_check_leaves_dropout_on():
    updater = warmed_up(dropout=0.3)
    losses = [checks.outcome_of(updater.runner, an_update(4), [n]).loss for n in (0, 1)]
    assert losses[0] != losses[1]


def test_padded_attention_can_be_asked_for():
    assert warmed_up({"train.unpadded_attention": False}).plan == Plan(cpu_kernels=True)


@pytest.mark.parametrize("has_kernels", [True, False])
def test_a_run_goes_on_with_or_without_the_kernels_as_it_began(toy, monkeypatch, has_kernels):
    with monkeypatch.context() as patch:
        patch.setattr(cpu_modules, "can_use_all_threads", lambda: has_kernels)
        errors = toy(f"train --run a {MICRO} train.max_steps=2").stderr
    assert ("Training without the CPU's kernels" in errors) != has_kernels
    toy("train --run a train.max_steps=3")
    starts = json.loads((toy.run("a") / "run.json").read_text())["starts"]
    assert [start["plan"]["cpu_kernels"] for start in starts] == [has_kernels] * 2
