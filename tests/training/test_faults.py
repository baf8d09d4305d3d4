import os
import pty
import resource
import shutil
import signal
import subprocess

import pytest
import torch
from safetensors.torch import load_file

from nmt.model.transformer import Transformer
from nmt.training.criteria import ModelWithLoss
from tests.helpers import MICRO, ROOT, finish, snapshot, wait_until

slow = pytest.mark.slow
# The paper's schedule does not depend on the run's length, so runs of any length can be compared.
COMMAND = (
    f"train {MICRO} recipe=paper optim.warmup_steps=10 train.log_every=1 search.max_len_b=2 --run"
)


def losses(cli, run):
    return [entry["loss"] for entry in cli.log(run)]


@pytest.mark.parametrize(
    ("number", "devices"),
    [
        (signal.SIGTERM, 1),
        pytest.param(signal.SIGINT, 2, marks=slow),
        pytest.param(signal.SIGINT, 1, marks=slow),
        pytest.param(signal.SIGUSR1, 1, marks=slow),
        pytest.param(signal.SIGHUP, 1, marks=slow),
        pytest.param(signal.SIGTERM, 2, marks=slow),
        pytest.param(signal.SIGUSR1, 2, marks=slow),
    ],
)
def test_a_signal_saves_at_the_next_step(toy, number, devices):
    process = toy.start(
        f"{COMMAND} a --devices {devices}",
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert wait_until(lambda: len(toy.log("a")) > 2, process)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    code, errors = finish(process)
    assert code == 128 + number and "Traceback" not in errors
    step = toy.log("a")[-1]["step"]
    assert toy.checkpoints("a") == [step] and f"Stopped and saved at step {step}" in errors
    assert number.name in toy.record("a")["stopped"] and not toy.record("a")["finished"]
    if devices == 1:
        for run in ("a", "whole"):
            toy(f"{COMMAND} {run} train.max_steps={step + 3}")
        assert toy.weights("a") == toy.weights("whole")
        assert "Averaging 1 model:" in toy("average --run a").stderr


def test_max_hours_saves_and_each_invocation_has_its_own(toy):
    for steps in ([1], [1, 2]):
        assert "neared train.max_hours" in toy(f"{COMMAND} a train.max_hours=1e-9").stderr
        assert toy.checkpoints("a") == steps


def assert_a_failed_save_costs_nothing(cli, make_it_fail, message):
    cli(f"{COMMAND} a train.max_steps=2")
    before = snapshot(cli.run("a") / "checkpoints"), cli.weights("a")
    code, errors = make_it_fail(f"{COMMAND} a train.max_steps=4")
    assert code == 1 and message in errors and "Free some space" in errors, errors
    assert "Traceback" not in errors
    assert (snapshot(cli.run("a") / "checkpoints"), cli.weights("a")) == before
    cli(f"{COMMAND} a train.max_steps=4")
    resumed = cli.weights("a")
    shutil.rmtree(cli.run("a"))
    cli(f"{COMMAND} whole train.max_steps=4")
    assert resumed == cli.weights("whole")


def test_a_write_that_fails_half_way_leaves_the_previous_checkpoint(toy):
    def limit_files():  # This leaves room for the weights, but not for the optimizer's state.
        size = max(len(data) for data in snapshot(toy.run("a") / "last").values())
        resource.setrlimit(resource.RLIMIT_FSIZE, (size + 100, size + 100))

    def train(command):
        return finish(toy.start(command, preexec_fn=limit_files))

    assert_a_failed_save_costs_nothing(toy, train, "File too large")


@slow
@pytest.mark.parametrize("free_bytes", [40_000, 0])
def test_a_full_disk_leaves_the_previous_checkpoint(toy, free_bytes):
    disk = toy.root / "runs"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small disk needs root")

    def train(command):
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free_bytes))
        result = finish(toy.start(command))
        (disk / "filler").unlink()
        return result

    try:
        assert_a_failed_save_costs_nothing(toy, train, "No space left")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def flip_a_byte(path):
    with path.open("r+b") as stream:
        stream.seek(-9, os.SEEK_END)
        byte = stream.read(1)[0]
        stream.seek(-9, os.SEEK_END)
        stream.write(bytes([byte ^ 1]))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.safetensors", flip_a_byte),
        ("trainer.safetensors", lambda path: path.write_bytes(b"")),
        ("trainer.safetensors", lambda path: path.unlink()),
        ("checkpoint.json", lambda path: path.write_text("{")),
        ("sentencepiece.model", lambda path: path.write_bytes(b"x")),
    ],
)
def test_a_damaged_checkpoint_is_reported_and_the_one_before_used(toy, name, damage):
    command = f"{COMMAND} a train.max_steps=6 train.save_every=2 train.validate_every=2"
    toy(command)
    sound = snapshot(toy.run("a") / "last"), snapshot(toy.run("a") / "best"), losses(toy, "a")
    damage(toy.run("a") / "checkpoints/step-0000006" / name)
    errors = toy(command).stderr
    assert f"step-0000006 is damaged: {name}" in errors and "from step 4" in errors
    assert (snapshot(toy.run("a") / "last"), snapshot(toy.run("a") / "best")) == sound[:2]
    assert losses(toy, "a") == sound[2]
    assert (toy.run("a") / "checkpoints/damaged-step-0000006-1").is_dir()


def test_without_a_sound_checkpoint_nothing_is_overwritten(trained):
    shutil.rmtree(trained.run("mine") / "checkpoints")
    before = snapshot(trained.root)
    assert "--init-from" in trained.fails("train --run mine train.max_steps=301")
    assert snapshot(trained.root) == before


def test_the_worst_batch_is_tried_before_step_one(toy, monkeypatch):
    toy(f"{COMMAND} roomy train.max_steps=5 model.dropout=0")
    forward, room = ModelWithLoss.forward, 150

    def cramped(self, batch, *rest, **options):
        if len(batch.target) > room:
            torch.empty(1 << 60, dtype=torch.uint8)
        return forward(self, batch, *rest, **options)

    monkeypatch.setattr(ModelWithLoss, "forward", cramped)
    errors = toy(f"{COMMAND} cramped train.max_steps=5 model.dropout=0").stderr
    assert errors.rindex("Out of memory") < errors.index("Training ")
    assert losses(toy, "cramped") == pytest.approx(losses(toy, "roomy"), abs=1e-4)
    room = 5
    assert "Out of memory on a single pair" in toy.fails(f"{COMMAND} hopeless")
    assert not toy.checkpoints("hopeless")


def fault(kind, first=1, last=1, rank=0):
    """Return the options that make a process fail from step `first` to step `last`."""
    settings = {"kind": kind, "rank": rank, "first": first, "last": last}
    words = " ".join(f"train.parts.faulty.{key}={value}" for key, value in settings.items())
    return f"--user-dir {ROOT}/tests/training/faults train.criterion=faulty {words}"


def test_running_out_of_memory_later_splits_the_update_and_skips_nothing(toy):
    toy(f"{COMMAND} roomy train.max_steps=5 model.dropout=0")
    cramped = f"{COMMAND} cramped train.max_steps=5 model.dropout=0 {fault('memory', 3, 5)}"
    assert "shrink" in toy(cramped).stderr
    assert losses(toy, "cramped") == pytest.approx(losses(toy, "roomy"), abs=1e-4)


@slow
def test_one_rank_out_of_memory_goes_on_in_smaller_parts(toy):
    options = "--devices 2 train.max_steps=5 model.dropout=0"
    toy(f"{COMMAND} roomy {options}")
    toy(f"{COMMAND} cramped {options} {fault('memory', 3, 9, rank=1)}")
    assert losses(toy, "cramped") == pytest.approx(losses(toy, "roomy"), abs=1e-4)


@slow
def test_one_rank_out_of_memory_during_the_sum_ends_all_with_advice(toy):
    command = f"{COMMAND} a --devices 2 train.max_steps=9 train.save_every=2"
    # Only a large model's gradients are sent in several buckets, during the backward pass.
    large = "model.d_model=512 model.d_ff=4096"
    code, errors = finish(toy.start(f"{command} {large} {fault('backward', 3, 9, rank=1)}"))
    assert code == 1 and "Rank 1 ran out of memory" in errors and "--max-tokens" in errors
    assert toy.checkpoints("a") == [2]


@pytest.mark.slow
def test_a_non_finite_gradient_on_one_rank_skips_the_update_on_all(toy):
    command = f"{COMMAND} a --devices 2 train.max_steps=4 train.save_every=1"
    code, errors = finish(toy.start(f"{command} {fault('not_finite', 2, 2, rank=1)}"))
    assert code == 0 and "Skipped 1 update by step 2" in errors
    first, second, third = (
        load_file(toy.run("a") / f"checkpoints/step-000000{step}/model.safetensors")
        for step in (1, 2, 3)
    )
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert not any(torch.equal(second[name], third[name]) for name in first)
    assert [loss is None for loss in losses(toy, "a")] == [False, True, False, False]


@pytest.mark.parametrize("precision", ["float32", "fp16"])
def test_repeated_non_finite_gradients_stop_the_run_with_advice(toy, precision):
    command = f"{COMMAND} a train.max_steps=40 train.save_every=5 train.precision={precision}"
    message = toy.fails(f"{command} {fault('not_finite', 11, 99)}")
    assert "20 gradients in a row" in message and "lower optim.lr" in message
    assert toy.checkpoints("a") == [5, 10] and "diverged" in toy.record("a")["stopped"]
    assert "Finished at step 40" in toy(f"{command} {fault('sound')} optim.lr=0.001").stderr


@pytest.mark.parametrize(
    ("settings", "advice"),
    [("optim.name=muon", "optim.muon_lr and optim.lr"), ("optim.name=adam", "optim.relative_lr")],
)
def test_the_advice_names_a_rate_that_the_optimizer_uses(toy, settings, advice):
    command = (
        f"{COMMAND} a {settings} optim.relative_lr=0.01 train.max_nonfinite=1 {fault('not_finite')}"
    )
    assert f"with a lower {advice}," in toy.fails(command)


def test_a_rate_that_destroys_the_weights_never_reaches_a_checkpoint(toy):
    toy(f"{COMMAND} a train.max_steps=2")
    assert "diverged" in toy.fails(f"{COMMAND} a train.max_steps=30 optim.lr=1e30")
    assert toy.checkpoints("a") == [2]


@pytest.mark.parametrize(
    ("precision", "steps", "saved"), [("fp16", 4, [2, 4]), ("float32", 6, [2, 5, 6])]
)
def test_a_short_streak_costs_no_checkpoint(toy, precision, steps, saved):
    command = f"{COMMAND} a train.max_steps={steps} train.save_every=2 train.precision={precision}"
    toy(f"{command} {fault('not_finite', 3, 4)}")
    assert toy.checkpoints("a") == saved


def test_validation_that_runs_out_of_memory_uses_smaller_batches(toy, monkeypatch):
    toy(f"{COMMAND} roomy train.max_steps=1")
    forward, refused = Transformer.forward, []

    def cramped(self, source, layout, *rest):
        if not torch.is_grad_enabled() and len(layout.mask) > 3:
            refused.append(len(layout.mask))
            raise MemoryError
        return forward(self, source, layout, *rest)

    monkeypatch.setattr(Transformer, "forward", cramped)
    toy(f"{COMMAND} cramped train.max_steps=1")
    assert toy.log("cramped")[0]["valid_loss"] == pytest.approx(toy.log("roomy")[0]["valid_loss"])
    assert refused


def test_a_stopped_run_whose_limit_is_lowered_counts_as_finished(toy):
    toy(f"{COMMAND} a train.max_hours=1e-9")
    toy(f"{COMMAND} a train.max_steps=1")
    assert toy.record("a")["finished"]


@slow
def test_losing_the_terminal_costs_nothing(toy):
    screen, terminal = pty.openpty()
    process = toy.start(
        f"{COMMAND} a train.validate_every=1", stderr=terminal, env={"TERM": "xterm"}
    )
    os.close(terminal)
    assert wait_until(lambda: toy.log("a"), process)
    os.close(screen)
    assert wait_until(lambda: len(toy.log("a")) > 8, process)
    process.terminate()
    finish(process)
    assert "SIGTERM" in toy.record("a")["stopped"]
    assert toy.checkpoints("a")[-1] == toy.log("a")[-1]["step"]
