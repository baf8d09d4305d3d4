"""Test which plan a run takes. A made-up clock stands in for a GPU's, and decides each race."""

import functools
import itertools
from unittest import mock

import numpy as np
import pytest
import torch

from nmt.data.batching import cut_micro_batches
from nmt.errors import NmtError
from nmt.training.distributed.workers import run_in_processes
from nmt.training.execution import autotuning, checks, runner_factory
from nmt.training.execution.checks import MismatchError
from nmt.training.execution.plan import Plan
from tests.helpers import MICRO
from tests.training.updates import CPU, an_update, an_updater, as_on_a_gpu, masked

KERNELS = {"flash": masked, "efficient": masked, "triton": masked}
KNOWN = Plan("flash", cuda_graph=True)
SHORT, MEDIUM, LONG = 10, 10_000, 100_000  # These are updates, of about 0.05 seconds each.


@pytest.fixture
def milliseconds(monkeypatch):
    """Return a table of what each choice adds to an update's time, which a test may edit."""
    costs = {"padded": 70, "flash": 58, "efficient": 53, "triton": 47, "cuda_graph": -10}
    costs |= {"one_source_product": 1, "compiled": -9}

    def time(tuner, _runner):
        plan = tuner.plan
        return sum(
            ms for key, ms in costs.items() if key == plan.attention or getattr(plan, key, 0)
        )

    monkeypatch.setattr(autotuning.Tuner, "_time", time)
    monkeypatch.setattr(runner_factory, "compiled_whole", lambda with_loss: with_loss)
    monkeypatch.setattr(runner_factory, "compiled_layers", lambda: runner_factory.call_layer)
    monkeypatch.setattr(checks, "check_triton_loss", lambda *_: 1 / 0)
    return costs


def chosen(updates, settings=(), earlier=None, kernels=KERNELS, **architecture):
    with as_on_a_gpu(**kernels):
        updater = an_updater({"train.max_tokens": 4096, **dict(settings)}, **architecture)
        updater.warm_up(14, [an_update(8, seed) for seed in range(3)], updates, earlier)
    return updater


@pytest.mark.parametrize(
    ("updates", "settings", "expected"),
    [
        (SHORT, {}, KNOWN),
        (MEDIUM, {}, Plan("triton", cuda_graph=True)),
        (LONG, {}, Plan("triton", cuda_graph=True, compiled=True)),
        (LONG, {"train.max_hours": 0.01}, KNOWN),
        (LONG, {"train.compile": False, "train.cuda_graph": False}, Plan("triton")),
        (SHORT, {"train.compile": True}, KNOWN._replace(compiled=True)),
        (MEDIUM, {"train.unpadded_attention": False}, Plan()),
    ],
)
def test_a_route_is_raced_only_in_a_run_that_repays_it(milliseconds, updates, settings, expected):
    assert chosen(updates, settings).plan == expected


def test_a_route_that_is_slower_wrong_or_barely_faster_is_not_taken(milliseconds):
    milliseconds |= {"efficient": 57.5, "compiled": 2}
    kernels = KERNELS | {"triton": lambda *arguments: 1.1 * masked(*arguments)}
    updater = chosen(LONG, kernels=kernels)
    assert updater.plan == KNOWN and "differs" in updater.race["triton attention"]
    assert updater.race[f"{KNOWN}, the loss in Triton"] == "division by zero"
    updater.update(an_update(8), 1, 1.0)
    assert updater.take_statistics()["loss"] > 0


def test_without_flash_or_with_attention_dropout_a_short_run_races_the_cheap_kernels(milliseconds):
    assert chosen(SHORT, kernels={"efficient": masked}).plan == Plan("efficient", cuda_graph=True)
    settings = {"model.attention_dropout": 0.1}
    assert chosen(SHORT, settings, attention_dropout=0.1).plan == KNOWN
    milliseconds["padded"] = 40
    assert chosen(SHORT, settings, attention_dropout=0.1).plan == Plan()


def test_a_graph_that_was_asked_for_is_taken_though_it_loses(milliseconds):
    milliseconds["cuda_graph"] = 5
    assert chosen(SHORT, {"train.cuda_graph": True}).plan == KNOWN


def fails_while_timed(name, distributed=CPU):
    """In the last process, the named kernel passes its checks and then runs out of memory."""
    real_time, timed = autotuning.Tuner._time, []

    def time(tuner, runner):
        timed.append(tuner.plan.attention)
        return real_time(tuner, runner)

    def kernel(*arguments):
        if name in timed and distributed.rank == distributed.size - 1:
            raise torch.OutOfMemoryError
        return masked(*arguments)

    with (
        as_on_a_gpu(**{"flash": masked, name: kernel}),
        mock.patch.multiple(autotuning, WORTH_KERNELS=0, _LEAD=1),  # No challenger wins.
        mock.patch.object(autotuning.Tuner, "_time", time),
    ):
        updater = an_updater({"train.cuda_graph": False}, distributed)
        updater.warm_up(14, [an_update(8, seed) for seed in range(2)])
    updater.update(an_update(8), 1, 1.0)
    norm = updater.take_statistics()["gradient_norm"]
    return distributed.gather((updater.plan, updater.race[f"{name} attention"], norm))


@pytest.mark.parametrize(("name", "expected"), [("efficient", Plan("flash")), ("flash", Plan())])
def test_a_route_that_fails_while_it_is_timed_is_given_up(name, expected):
    ((plan, reason, norm),) = fails_while_timed(name)
    assert (plan, reason) == (expected, "it ran out of memory.") and norm > 0


@pytest.mark.slow
def test_a_route_that_fails_in_one_process_while_it_is_timed_loses_in_all():
    first, second = run_in_processes(functools.partial(fails_while_timed, "efficient"), 2, 60)
    assert first[0] == second[0] == Plan("flash") and "in another process" in first[1]
    assert first[2] == second[2] == pytest.approx(fails_while_timed("efficient")[0][2], rel=1e-4)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), MismatchError("it differs.")])
@pytest.mark.parametrize("expected", [Plan("flash"), Plan()], ids=str)
def test_a_winner_that_cannot_be_made_again_gives_way(milliseconds, monkeypatch, error, expected):
    make, calls = runner_factory.RunnerFactory.make, itertools.count()

    def make_twice(self, plan, *rest):
        if next(calls) >= 2 and plan != expected:
            raise error
        return make(self, plan, *rest)

    monkeypatch.setattr(runner_factory.RunnerFactory, "make", make_twice)
    updater = chosen(MEDIUM, kernels={"flash": masked})
    assert updater.plan == expected and isinstance(updater.race[str(KNOWN)], str)
    updater.update(an_update(8), 1, 1.0)
    assert updater.take_statistics()["loss"] > 0


def test_a_precision_that_fails_its_check_on_every_route_is_refused(monkeypatch):
    monkeypatch.setattr(checks, "require_same", mock.Mock(side_effect=MismatchError("no.")))
    with pytest.raises(NmtError, match=r"train\.half_residuals does not suit this model"):
        chosen(SHORT, {"train.half_residuals": True, "train.precision": "bf16"})


def test_a_run_that_continues_repeats_its_plan_as_far_as_its_settings_allow(milliseconds):
    earlier = Plan("efficient", cuda_graph=True, one_source_product=True, compiled=True)
    updater = chosen(LONG, earlier=earlier)
    assert updater.plan == earlier and not updater.race
    settings = {"train.cuda_graph": False, "train.compile": False}
    assert chosen(LONG, settings, earlier).plan == Plan("efficient", one_source_product=True)


def test_the_command_records_its_race_and_holds_none_when_it_continues(toy, monkeypatch):
    monkeypatch.setattr(autotuning, "WORTH_KERNELS", 0)
    command = f"train --run a {MICRO} train.max_steps=3 search.max_len_b=1 train.precision=float32"
    with as_on_a_gpu():
        toy(f"{command} train.max_hours=1e-9")
        toy(f"{command} train.max_hours=null")
    first, second = toy.record("a")["starts"]
    assert first["race"][str(KNOWN)] > 0 and not second["race"] and first["plan"] == second["plan"]


def test_each_rank_gets_as_many_sentences_and_tokens_of_an_unpadded_update():
    random = np.random.default_rng(0)
    target = np.minimum(200, 2 + random.lognormal(3.15, 0.55, 965).astype(int))
    source = np.ceil(target * random.uniform(0.7, 1.25, 965)).astype(int)
    shares = [
        np.concatenate(cut_micro_batches(np.arange(965), source, target, 4096, rank, 8, False))
        for rank in range(8)
    ]
    assert sorted(np.concatenate(shares)) == list(range(965))
    assert {len(each) for each in shares} == {120, 121}
    tokens = [(source + target)[each].sum() for each in shares]
    assert max(tokens) < 1.03 * min(tokens)
