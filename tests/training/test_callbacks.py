"""Callbacks get the log and may stop a run, and nothing else that they do can harm it."""

import json
import os
import signal
import threading

import pytest
import yaml

import nmt as library
from nmt.config.sections.corpus import CorpusConfig
from nmt.config.sections.search import SearchConfig
from nmt.config.sections.train import TrainConfig
from nmt.config.settings import Config
from nmt.training import callbacks
from nmt.training.trackers import shared_settings
from tests.helpers import MICRO, write_lines

TRAIN = f"train {MICRO} train.log_every=1 search.max_len_b=1"
DIARY = """
import json, nmt

@nmt.register("callback", "diary")
class Diary:
    def __init__(self, stop_at: int = 0, password: str = ""):
        self.stop_at = stop_at

    def start(self, run):
        self.path = run.folder / "diary.jsonl"
        self.write("start")

    def __call__(self, record):
        self.write(record)
        return record.pop("step") == self.stop_at

    def close(self, ending):
        self.write(ending)

    def write(self, value):
        with self.path.open("a") as stream:
            print(json.dumps(value), file=stream)
"""


def diary_of(cli, run):
    return list(map(json.loads, (cli.run(run) / "diary.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_callback_gets_the_log_and_stops_a_run_that_then_continues_exactly(toy, devices):
    write_lines(toy.root / "mine/diary.py", [DIARY])
    command = f"{TRAIN} train.max_steps=5 --devices {devices} --user-dir mine"
    toy(f"{command} --run plain")
    own = "train.parts.diary.stop_at=3 train.parts.diary.password=hush"
    told = toy(f"{command} --run a train.callbacks=[diary] {own}").stderr
    assert "Stopped and saved at step 3: the callback diary asked to stop" in told
    assert toy.checkpoints("a") == [3]
    assert diary_of(toy, "a") == ["start", *toy.log("a"), "stopped"]
    assert "hush" not in (toy.run("a") / "last/config.json").read_text()

    toy(f"{command} --run a")
    assert diary_of(toy, "a")[5:] == ["start", *toy.log("a")[3:], "finished"]
    assert toy.weights("a") == toy.weights("plain")
    assert [each.settings for each in library.list_runs(workdir=toy.root).runs] == [{}, {}]


def test_callbacks_come_and_go_as_a_run_continues(toy):
    write_lines(toy.root / "mine/diary.py", [DIARY])
    adding = "--user-dir mine train.callbacks=[diary] train.parts.diary.stop_at=9"
    toy(f"{TRAIN} --run a train.max_steps=1")
    assert "not applied" in toy(f"train --run a {adding}").stderr
    toy(f"train --run a {adding} train.max_steps=2")
    toy("train --run a train.callbacks=[] train.max_steps=3")
    assert diary_of(toy, "a") == ["start", toy.log("a")[1], "finished"]


def test_callbacks_that_fail_hang_or_chatter_do_not_harm_the_run(toy, monkeypatch):
    monkeypatch.setattr(callbacks, "LONGEST_WAIT", 0.05)
    monkeypatch.setitem(callbacks.SECONDS_TO_END, "finished", 0.3)
    steps, release = [], threading.Event()

    @library.register("callback", "fails")
    def fails(record):
        steps.append(record["step"])
        raise SystemExit("no network") if record["step"] == 2 else KeyError("bleu")

    library.register("callback", "hangs")(lambda record: release.wait() and None)
    library.register("callback", "chatters")(lambda record: "200 OK")
    try:
        told = toy(f"{TRAIN} --run a train.max_steps=4 train.callbacks=[hangs,fails,chatters]")
    finally:
        release.set()
    assert toy.record("a")["finished"] and steps == [1, 2, 3, 4]
    assert told.stderr.count("The callback fails failed") == 1
    assert "test_callbacks.py, line" in told.stderr and "KeyError: 'bleu'" in told.stderr
    assert "The callback hangs is still busy" in told.stderr


def test_a_tracker_gets_no_paths_text_or_passwords():
    parts = {"mine": {"pin": 1234}, "focal": {"gamma": 2.0, "file": "/home/secret"}}
    config = Config(
        corpus=CorpusConfig("news", "en", "de", train=["/home/secret"], description="secret"),
        train=TrainConfig(init_from="/home/secret", callbacks=["mine"], parts=parts),
        search=SearchConfig(prefix="secret", banned_words=["secret"]),
    )
    shared = shared_settings(config)
    assert "secret" not in str(shared) and "1234" not in str(shared)
    expected = {"corpus.name": "news", "optim.name": "adam", "train.parts.focal.gamma": 2.0}
    assert expected.items() <= shared.items()


@pytest.mark.parametrize("given", ["[mlflow]", "[mlflow, wandb]"])
def test_fairseqs_wandb_project_adds_to_the_callbacks(toy, given):
    shown = toy(f"train --wandb-project x 'train.callbacks={given}' --print-config")
    assert yaml.safe_load(shown.stdout)["train"]["callbacks"] == ["mlflow", "wandb"]
    assert "twice" not in shown.stderr


def test_a_tracker_without_its_library_is_refused_before_training(toy, monkeypatch):
    monkeypatch.setitem(library.registry.sys.modules, "wandb", None)
    told = toy.fails(f"{TRAIN} --run a --wandb-project 'für, alle'")
    assert "pip install wandb" in told and not toy.log("a")
    assert library.Run(toy.run("a")).read_config().train.parts["wandb"]["project"] == "für, alle"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("os.kill(os.getpid(), 9)", "Its process was killed"),
        pytest.param("raise OSError('no key')", "OSError: no key", marks=pytest.mark.slow),
        pytest.param("time.sleep(100)", "is still busy", marks=pytest.mark.slow),
    ],
)
def test_a_library_that_crashes_or_hangs_does_not_harm_the_run(toy, monkeypatch, fault, message):
    noting = f"open({str(toy.root / 'pid')!r}, 'w').write(str(os.getpid()))"
    write_lines(toy.root / "library/wandb.py", ["import os, time", noting, fault])
    monkeypatch.syspath_prepend(toy.root / "library")
    monkeypatch.setitem(callbacks.SECONDS_TO_END, "finished", 5)
    told = toy(f"{TRAIN} --run a train.max_steps=2 train.callbacks=[wandb]").stderr
    if "sleep" in fault:
        os.kill(int((toy.root / "pid").read_text()), signal.SIGKILL)
    assert message in told and toy.record("a")["finished"]


def test_a_sweep_goes_on_after_a_callback_stops_a_run_and_the_seeds_form_a_group(toy):
    write_lines(toy.root / "mine/diary.py", [DIARY])
    stopping = "--user-dir mine train.callbacks=[diary] train.parts.diary.stop_at=2"
    toy(f"{TRAIN} -m --jobs 1 --run s seed=1,2 train.max_steps=9 {stopping}")
    (runs,) = library.score_table(["s-*"], workdir=toy.root).groups.values()
    assert [toy.checkpoints(run) for run in runs] == [[2], [2]]
