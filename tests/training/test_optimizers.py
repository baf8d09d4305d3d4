import copy

import pytest
import torch
from torch.testing import assert_close

from nmt.config.sections.optim import OptimConfig
from nmt.config.sections.train import TrainConfig
from nmt.runtime.precision import FIRST_SCALE, GROWTH_INTERVAL, LossScaler
from nmt.training.optimizers import make_optimizers
from nmt.training.schedules import cosine, inverse_sqrt, linear, peak_rate, total_steps
from tests.helpers import random_model

YES, NO = torch.tensor(True), torch.tensor(False)


@pytest.mark.parametrize("d_model", [512, 1024])
@pytest.mark.parametrize("step", [1, 2, 3999, 4000, 4001, 100_000])
def test_the_schedule_is_the_papers_formula(d_model, step):
    rate = peak_rate(OptimConfig(), d_model) * inverse_sqrt(step, 100_000, OptimConfig())
    assert rate == pytest.approx(d_model**-0.5 * min(step**-0.5, step * 4000**-1.5), rel=1e-12)


def test_the_linear_schedule_rises_holds_and_falls():
    config = OptimConfig(schedule="linear", warmup_steps=2, decay_from=0.6)
    factors = [linear(step, 10, config) for step in range(1, 11)]
    assert factors == pytest.approx([0.5, 1, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.2])
    assert linear(1, 1, config) == 1


@pytest.mark.parametrize("floor", [0.0, 0.1])
def test_the_cosine_schedule_equals_torchs(floor):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    peer = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=41 - 5, eta_min=floor)
    expected = [step / 5 for step in range(1, 6)]
    for _ in range(35):
        optimizer.step()
        peer.step()
        expected += peer.get_last_lr()
    factors = [cosine(step, 40, OptimConfig(warmup_steps=5), floor) for step in range(1, 41)]
    assert factors == pytest.approx(expected)


def test_the_nearer_limit_ends_a_run():
    limits = [(50, None), (None, 3), (50, 3), (20, 3)]
    assert [total_steps(TrainConfig(*limit), 10) for limit in limits] == [50, 30, 30, 20]


def set_gradients(*models):
    for parameters in zip(*(model.parameters() for model in models), strict=True):
        gradient = torch.randn_like(parameters[0])
        for parameter in parameters:
            parameter.grad = gradient.clone()


@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"),
    [
        ("adam", torch.float32, 1e-6),
        ("muon", torch.float32, 1.5e-3),
        ("muon", torch.bfloat16, 1.5e-3),
    ],
)
@torch.no_grad()
def test_updates_equal_those_of_torchs_optimizers(name, dtype, tolerance):
    """PyTorch's Muon iterates in bfloat16, hence its tolerance. An update is about 5e-3."""
    ours = random_model()
    theirs = copy.deepcopy(ours)
    optimizers = make_optimizers(ours, OptimConfig(name=name, lr=0.01, weight_decay=0.5), dtype)
    named = dict(theirs.named_parameters())
    matrices = [named.pop(key) for key, p in list(named.items()) if p.ndim == 2 and "layers" in key]
    adam = {"lr": 0.005, "betas": (0.9, 0.98), "eps": 1e-9}
    peers = [
        torch.optim.Adam(named.values(), **adam),
        torch.optim.AdamW(matrices, weight_decay=0.5, **adam)
        if name == "adam"
        else torch.optim.Muon(matrices, lr=0.01, weight_decay=0.5),
    ]
    for _ in range(5):
        set_gradients(ours, theirs)
        for optimizer in optimizers:
            optimizer.step(0.5, YES)
        for peer in peers:
            peer.step()
    assert_close(ours.state_dict(), theirs.state_dict(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", ["adam", "muon"])
@torch.no_grad()
def test_a_skipped_update_changes_nothing(name):
    model = random_model()
    optimizers = make_optimizers(model, OptimConfig(name=name, lr=0.01, weight_decay=0.1))
    states = []
    for finite in (YES, NO):
        set_gradients(model)
        for parameter in model.parameters():
            parameter.grad *= 1 if finite else torch.nan
        for optimizer in optimizers:
            optimizer.step(1.0, finite)
        states.append(copy.deepcopy([model.state_dict(), *(o.state() for o in optimizers)]))
    assert_close(*states, atol=0, rtol=0)


def test_the_loss_scale_moves_like_torchs():
    scaler = LossScaler(scaling=True, device=torch.device("cpu"))
    peer = torch.amp.GradScaler("cpu", FIRST_SCALE, growth_interval=GROWTH_INTERVAL)
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0)
    for finite in [True, False, False, *[True] * (GROWTH_INTERVAL + 1), False]:
        weight.grad = peer.scale(torch.tensor([1.0 if finite else torch.inf]))
        peer.step(optimizer)
        peer.update()
        scaler.record(torch.tensor(finite))
        assert scaler.scale == peer.get_scale()
    assert (scaler.skipped, scaler.streak, scaler.longest_streak) == (3, 1, 2)
