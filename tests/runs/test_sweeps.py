"""Test `nmt train -m` and `nmt runs`."""

import json
import math
import os
import signal

import pytest

import nmt as library
from nmt.config.overrides import parse_sweep
from nmt.config.sections.train import TrainConfig
from nmt.config.settings import Config
from nmt.runs import sweep
from nmt.storage.tensors import read_notes
from tests.helpers import MICRO, finish, wait_until, write_demo, write_lines

SMALL = f"{MICRO} subwords.vocab_size=400 search.max_len_b=4"
SHORT = f"{SMALL} train.max_steps=4 train.validate_every=2"


@pytest.fixture
def prepared(nmt):
    write_demo(nmt.root, train=100, valid=4)
    nmt("prepare mine -s en -t de --train train --valid valid holdout.test=0")
    return nmt


def listed(nmt, names=""):
    return json.loads(nmt(f"runs --json {names}").stdout)


@pytest.mark.parametrize(
    ("words", "single", "grid"),
    [
        ("seed=1,2 optim.lr=0.1", {"optim.lr": 0.1}, {"seed": [1, 2]}),
        ("+seed=range(1,6,2)", {}, {"seed": [1, 3, 5]}),
        ("optim.lr=1e-3,null", {}, {"optim.lr": [0.001, None]}),
        ("seed=choice(4,2)", {}, {"seed": [4, 2]}),
        ("corpus=no,2019,čeština", {}, {"corpus.name": ["no", "2019", "čeština"]}),
        ("corpus=no,2019", {}, {"corpus.name": ["no", "2019"]}),
        ("train.freeze=[],[a,b]", {}, {"train.freeze": [[], ["a", "b"]]}),
        ("train.freeze=[a,b] corpus='a,b'", {"train.freeze": ["a", "b"], "corpus.name": "a,b"}, {}),
    ],
)
def test_the_grammar_is_hydras(words, single, grid):
    assert parse_sweep(words.split()) == (single, grid)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-m seed=1", "needs a list of values"),
        ("seed=1,2", "add -m"),
        ("--jobs 2", "is for a sweep"),
        ("-m seed=1,1", "comes twice"),
        ("-m seed=1,2 seed=3", "also given by itself"),
        ("-m seed=1,2 seed=3,4", "swept twice"),
        ("-m optim.lr=interval(0,1)", "cannot list"),
        ("-m seed=range(1000000000)", "1,000 runs at most"),
        ("-m model.dropout=0.1,7", "model.dropout"),
        ("-m model.heads=4,7", "With model.heads=7"),
        ("-m cleaning.max_words=5,9", "Prepare a corpus for each"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run_begins(prepared, words, message):
    assert message in prepared.fails(f"train {words}")
    assert not (prepared.root / "runs").exists()


def test_a_sweep_trains_what_single_commands_do_and_the_table_sums_it_up(prepared):
    command = f"train -m {SHORT} optim.lr=0.005,0.02 seed=1"
    names = [f"mine-lr_{lr}-seed_{seed}" for lr in (0.005, 0.02) for seed in (1, 2)]
    for seed in (1, 2):
        prepared(f"train --run {names[seed - 1]} {SHORT} optim.lr=0.005 seed={seed}")
    result = prepared(f"{command},2")
    assert "Already finished: 2 runs" in result.stderr
    assert all(name in result.stdout for name in names) and "optim.lr=0.02" in result.stdout
    assert "Validation at step 4" in (prepared.run(names[2]) / "output.txt").read_text()
    prepared(f"train --run alone {SHORT} optim.lr=0.02 seed=2")
    losses = [prepared.log(name)[-1]["valid_loss"] for name in (names[3], "alone")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)

    table = listed(prepared, "'mine-*'")
    assert [run["name"] for run in table["runs"]] == names
    for run in table["runs"]:
        log, best = prepared.log(run["name"]), prepared.run(run["name"]) / "best"
        assert run["best_step"] == read_notes(best / "model.safetensors")["step"]
        (entry,) = (each for each in log if each["step"] == run["best_step"])
        assert run["best"] == {name: entry[f"valid_{name}"] for name in ("bleu", "chrf", "loss")}
        assert (run["state"], run["target_tokens"]) == ("finished", log[-1]["target_tokens"])
    assert table["runs"][2]["settings"] == {"seed": 1, "optim.lr": 0.02}
    first, second = (run["best"]["loss"] for run in table["runs"][2:])
    group = table["groups"][1]
    assert group["runs"] == names[2:] and group["settings"] == {"optim.lr": 0.02}
    assert group["mean"]["loss"] == pytest.approx((first + second) / 2)
    assert group["standard_deviation"]["loss"] == pytest.approx(abs(first - second) / math.sqrt(2))
    assert len(listed(prepared)["groups"][0]["runs"]) == 2  # `alone` repeats a seed.

    assert "Already finished: 4 runs" in prepared(f"{command},2").stderr
    prepared("runs --plot curves.SVG")
    assert all(name in (prepared.root / "curves.SVG").read_text() for name in names)
    assert ".png, .svg or .pdf" in prepared.fails("runs --plot curves.txt")
    assert "Did you mean alone?" in prepared.fails("runs alome")
    (prepared.run("alone") / "run.json").write_text("{")
    assert "alone: " in prepared("runs").stdout
    assert library.list_runs("alone", workdir=prepared.root).runs[0].state == "damaged"


FAULTY = """
import os, nmt, torch.nn.functional as F

@nmt.register("criterion", "faulty")
def faulty(logits, target, forward, how: str = "sound"):
    if forward.step == 2 and how == "raises":
        raise ValueError("a bug")
    if forward.step == 2 and how == "dies":
        os.kill(os.getpid(), 9)
    return F.cross_entropy(logits, target, reduction="sum"), {}
"""


def test_runs_that_fail_or_die_leave_the_others_to_finish(prepared):
    write_lines(prepared.root / "own/faulty.py", [FAULTY])
    swept = "train.criterion=faulty train.parts.faulty.how=raises,dies,sound"
    errors = prepared.fails(f"train -m --user-dir own --run s {SHORT} {swept}")
    assert "these failed: s-how_" in errors and "a bug" in errors and "SIGKILL" in errors
    states = {run["name"]: run["state"] for run in listed(prepared)["runs"]}
    assert states == {"s-how_raises": "failed", "s-how_dies": "failed", "s-how_sound": "finished"}


@pytest.mark.slow
def test_an_interrupted_sweep_continues_to_the_same_weights(prepared):
    settings = f"{SMALL} train.max_steps=60 train.log_every=1"
    command, threads = f"train -m --jobs 1 {settings} seed=1,2", {"OMP_NUM_THREADS": "1"}
    process = prepared.start(command, env=threads)
    wait_until(lambda: prepared.log("mine-seed_1"), process)
    os.killpg(process.pid, signal.SIGSTOP)
    assert [run["state"] for run in listed(prepared)["runs"]] == ["training"]
    process.send_signal(signal.SIGTERM)
    os.killpg(process.pid, signal.SIGCONT)
    assert finish(process)[0] == 128 + signal.SIGTERM
    (run,) = listed(prepared)["runs"]
    assert run["state"] == "stopped" and run["step"] < 60

    others = [prepared.start(each, env=threads) for each in (command, f"train --run a {settings}")]
    assert [finish(each)[0] for each in others] == [0, 0]
    assert (
        prepared.weights("mine-seed_1") == prepared.weights("a") != prepared.weights("mine-seed_2")
    )


def test_the_time_limit_holds_for_the_whole_sweep(prepared):
    errors = prepared(f"train -m --jobs 1 {SHORT} train.max_hours=0.0001 seed=1,2").stderr
    assert "same command again" in errors
    assert [run["state"] for run in listed(prepared)["runs"]] == ["stopped"]


@pytest.mark.parametrize(
    ("devices", "jobs", "shares"),
    [(None, None, ["4", "5", "7", "9"]), (2, None, ["4,5", "7,9"]), (2, 3, ["4,5", "7,9", "4,5"])],
)
def test_the_visible_gpus_are_shared_out(monkeypatch, devices, jobs, shares):
    monkeypatch.setattr(sweep, "count_gpus", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7,9")
    waiting = [sweep.PlannedRun(None, Config(train=TrainConfig(devices=devices)), {})] * 9
    assert [each["CUDA_VISIBLE_DEVICES"] for each in sweep._share_devices(waiting, jobs)] == shares
