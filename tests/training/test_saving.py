"""Checkpoints are written beside training, and only where they are of use."""

import errno
import threading

import pytest

from nmt.runs.log import Clock
from nmt.training import checkpoint_writer
from nmt.training.update import Updater
from tests.helpers import MICRO

COMMAND = f"train {MICRO} recipe=paper train.log_every=1 search.max_len_b=2 train.keep_last=2"


@pytest.fixture
def written(monkeypatch):
    steps, write_model = [], checkpoint_writer.write_model

    def recording(*arguments):
        steps.append(arguments[-1]["step"])
        write_model(*arguments)

    monkeypatch.setattr(checkpoint_writer, "write_model", recording)
    return steps


def test_training_goes_on_while_a_checkpoint_is_written_which_holds_its_own_step(toy, monkeypatch):
    toy(f"{COMMAND} --run short train.max_steps=3")
    update, write_model, went_on = Updater.update, checkpoint_writer.write_model, threading.Event()

    def telling(self, batch, step, rate):
        update(self, batch, step, rate)
        if step == 5:
            went_on.set()

    def slow_disk(*arguments):
        assert went_on.wait(30)
        write_model(*arguments)

    monkeypatch.setattr(Updater, "update", telling)
    monkeypatch.setattr(checkpoint_writer, "write_model", slow_disk)
    toy(f"{COMMAND} --run long train.max_steps=6 train.save_every=3")
    for name in ("model.safetensors", "trainer.safetensors"):
        short, long = (
            toy.run(run) / "checkpoints/step-0000003" / name for run in ("short", "long")
        )
        assert short.read_bytes() == long.read_bytes()


def test_a_write_that_fails_in_the_background_stops_the_run_soon(toy, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint_writer, "write_tensors", full)
    assert "No space left" in toy.fails(
        f"{COMMAND} --run a train.max_steps=900 train.save_every=50"
    )
    assert 50 <= toy.log("a")[-1]["step"] < 100 and not toy.checkpoints("a")


@pytest.mark.parametrize(
    ("settings", "minutes", "steps"),
    [
        ("train.min_save_minutes=5", 4, [8, 10]),
        ("train.min_save_minutes=5", 5, [2, 4, 6, 8, 10]),
        ("train.min_save_minutes=5 train.patience=9", 4, [2, 4, 6, 8, 10]),
        ("", 0, [2, 4, 6, 8, 10]),  # The recipe's pause gives way to a given `save_every`.
    ],
)
def test_a_checkpoint_that_is_neither_averaged_nor_overdue_is_skipped(
    toy, written, monkeypatch, settings, minutes, steps
):
    monkeypatch.setattr(Clock, "minutes_unsaved", lambda _: minutes)
    toy(f"{COMMAND} --run a train.max_steps=10 train.save_every=2 {settings}")
    assert written == steps and toy.checkpoints("a") == [8, 10]


@pytest.mark.parametrize("model", ["transformer_base", "transformer_big"])
def test_the_papers_recipe_pauses_ten_minutes(nmt, model):
    printed = nmt(f"train --corpus wmt14-en-de model={model} --print-config").stdout
    assert "min_save_minutes: 10" in printed


def test_the_rate_in_the_log_counts_validation_and_saving(toy):
    toy(f"{COMMAND} --run a train.max_steps=3 train.validate_every=1 train.save_every=1")
    _, before, last = toy.log("a")
    tokens, wall, updates = (
        last[key] - before[key] for key in ("target_tokens", "wall_seconds", "seconds")
    )
    assert last["tokens_per_second"] == pytest.approx(tokens / wall) and updates < wall
    assert "share_of_peak" not in last
