"""Test the built-in callbacks against their libraries, which `make test-trackers` installs."""

import getpass
import json
import os
import shutil
import socket
import struct

import pytest

from tests.helpers import MICRO, ROOT, demo_lines

pytestmark = pytest.mark.trackers

TRAIN = (
    f"train --run a {MICRO} train.log_every=1 train.save_every=2 search.max_len_b=1 "
    "search.prefix=Geheimnis optim.schedule=inverse_sqrt"
)


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")


def train_crash_and_continue(cli, options):
    """Train two steps untracked and four tracked, lose the last two, and go on to eight."""
    cli(f"{TRAIN} train.max_steps=2")
    told = cli(f"{TRAIN} train.max_steps=4 {options}").stderr
    for name in ("checkpoints", "last", "best"):
        shutil.copytree(cli.run("a") / name, cli.root / "saved" / name)
    told += cli(f"{TRAIN} train.max_steps=6").stderr
    for name in ("checkpoints", "last", "best"):
        shutil.rmtree(cli.run("a") / name)
        shutil.move(cli.root / "saved" / name, cli.run("a") / name)
    told += (last := cli(f"{TRAIN} train.max_steps=8").stderr)
    assert "from step 4" in last and "The callback" not in told
    return [(entry["step"], pytest.approx(entry["loss"])) for entry in cli.log("a")]


def assert_nothing_private(sent, cli):
    private = [cli.root, ROOT, socket.gethostname(), "Geheimnis", demo_lines("valid.en")[0]]
    assert [each for each in private if str(each) in sent] == []


def wandb_records(path):
    """Read an offline run, which holds what would be sent. Its file is a LevelDB log."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pending = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if (left := -place % 32768) in range(1, 7):
            place += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, place)
        pending, place = pending + data[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):  # This is a whole record, or the last part of one.
            yield Record.FromString(pending)
            pending = b""


def test_wandb_gets_one_run_with_each_step_once(toy):
    expected = train_crash_and_continue(toy, "--wandb-project thesis")
    files = sorted((toy.run("a") / "wandb").glob("offline-run-*/*.wandb"))
    records = [each for path in files for each in wandb_records(path)]
    runs = [each.run for each in records if each.HasField("run")]
    assert len(files) == 3 and len({run.run_id for run in runs}) == 1
    assert {(run.project, run.display_name) for run in runs} == {("thesis", "a")}
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in each.history.item}
        for each in records
        if each.HasField("history")
    ]
    assert [(row["_step"], row["loss"]) for row in rows] == expected
    assert "valid_bleu" in rows[-1] and "model.d_model" in str(records)
    assert_nothing_private(str(records), toy)
    assert [path for each in files for path in (each.parent / "files").iterdir()] == []


def test_a_project_that_wandb_refuses_does_not_harm_the_run(toy):
    told = toy(f"{TRAIN} train.max_steps=2 --wandb-project a/b").stderr
    assert told.count("The callback wandb failed") == 1 and "a/b" in told
    assert toy.record("a")["finished"]


def test_mlflow_gets_one_run_with_each_step_once(toy):
    from mlflow import MlflowClient

    options = "train.callbacks=[mlflow] train.parts.mlflow.experiment=thesis"
    expected, client = train_crash_and_continue(toy, options), MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("thesis").experiment_id])
    losses = sorted(client.get_metric_history(run.info.run_id, "loss"), key=lambda m: m.timestamp)
    assert [(each.step, each.value) for each in losses] == expected
    assert (run.info.run_name, run.info.status) == ("a", "FINISHED")
    assert (run.data.params["train.max_steps"], run.data.tags["train.max_steps"]) == ("4", "8")
    assert "valid_bleu" in run.data.metrics and run.info.user_id != getpass.getuser()
    assert_nothing_private(str(run.data), toy)


def test_mlflow_without_its_server_warns_and_later_catches_up(toy, monkeypatch):
    from mlflow import MlflowClient

    with monkeypatch.context() as patch, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))  # It does not listen, so it refuses connections.
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        patch.setenv("no_proxy", "127.0.0.1")
        told = toy(f"{TRAIN} train.max_steps=2 train.callbacks=[mlflow]").stderr
    assert "The callback mlflow failed" in told and toy.record("a")["finished"]
    toy(f"{TRAIN} train.max_steps=3")
    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("nmt").experiment_id])
    assert [each.step for each in client.get_metric_history(run.info.run_id, "loss")] == [1, 2, 3]
