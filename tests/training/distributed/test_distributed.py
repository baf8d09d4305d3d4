import contextlib
import os
import signal
from pathlib import Path

import pytest
import torch

from nmt import NmtError
from nmt.training.distributed import context
from nmt.training.distributed.launchers import placement
from tests.helpers import MICRO, finish, wait_until
from tests.training.ranks import assert_same_curve, free_port, launched_by_hand

COMMAND = (
    f"train {MICRO} model.dropout=0 train.max_tokens=120 train.log_every=1 optim.warmup_steps=10 "
    "search.max_len_b=2"
)


@pytest.mark.parametrize(
    ("devices", "settings"),
    [
        (2, "recipe=fast"),
        pytest.param(3, "recipe=fast", marks=pytest.mark.slow),
        pytest.param(2, "recipe=paper", marks=pytest.mark.slow),
        pytest.param(3, "recipe=paper", marks=pytest.mark.slow),
        pytest.param(3, "recipe=paper train.tokens_per_update=30", marks=pytest.mark.slow),
    ],
)
def test_the_loss_curve_does_not_depend_on_the_number_of_processes(toy, devices, settings):
    toy(f"{COMMAND} {settings} train.max_steps=20 --run one")
    toy(f"{COMMAND} {settings} train.max_steps=20 --run many --devices {devices}")
    assert toy.record("many")["starts"][0]["processes"] == devices
    assert_same_curve(toy, "one", "many")


@pytest.mark.slow
def test_a_run_continues_on_another_number_of_devices_and_they_share_validation(trained):
    trained("train --run mine --devices 2 train.max_steps=302")
    assert [start["processes"] for start in trained.record("mine")["starts"]] == [1, 2]
    trained("generate --model runs/mine/last --split valid --beam 1 --output out")
    alone = trained("score --hyp out --ref raw/valid.de").stdout
    assert f"BLEU = {trained.log('mine')[-1]['valid_bleu']:.2f} " in alone


def start_node(cli, node, port, command):
    address = f"--master-addr 127.0.0.1 --master-port {port} --local-addr 127.0.0.1"
    return cli.start(
        f"--nnodes 2 --nproc-per-node 1 --node-rank {node} {address} -m -- nmt_cli {command}",
        module="torch.distributed.run",
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )


@pytest.fixture
def port():
    return free_port()


@pytest.mark.slow
def test_two_torchrun_agents_train_one_model(toy, port):
    command = f"{COMMAND} train.max_steps=12 subwords.vocab_size=380 --run"
    nodes = [start_node(toy, node, port, f"{command} nodes") for node in (0, 1)]
    (code, errors), (other_code, other_errors) = map(finish, nodes)
    assert (code, other_code) == (0, 0), errors + other_errors
    assert "Learning bpe" in errors and "Finished at step 12" in errors
    assert "Learning bpe" not in other_errors and "Finished" not in other_errors
    toy(f"{command} one")
    assert toy.record("nodes")["starts"][0]["processes"] == 2
    assert_same_curve(toy, "one", "nodes")


def workers_of(process, sign="LokyProcess"):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [int(c) for c in children if sign in Path(f"/proc/{c}/cmdline").read_text()]


@pytest.mark.parametrize(
    ("number", "cause"),
    [
        (signal.SIGKILL, "Rank 1 was killed by SIGKILL"),
        pytest.param(signal.SIGSTOP, "kept silent for train.timeout", marks=pytest.mark.slow),
    ],
)
def test_a_dead_or_frozen_rank_ends_the_others(toy, number, cause):
    limits = "train.max_steps=100000 train.save_every=2 train.timeout_seconds=15"
    process = toy.start(f"{COMMAND} {limits} --run a --devices 2")
    assert wait_until(lambda: (toy.run("a") / "last").exists(), process)
    workers = workers_of(process)
    os.kill(workers[1], number)
    process.wait(60)
    assert not any(Path(f"/proc/{worker}").exists() for worker in workers)
    code, errors = finish(process)
    assert code == 1 and cause in errors and "Traceback" not in errors
    assert cause in toy.record("a")["stopped"]
    toy(f"train --run a --devices 1 train.max_steps={toy.checkpoints('a')[-1] + 1}")


@pytest.mark.slow
def test_a_lost_node_ends_the_other(toy, port):
    command = f"{COMMAND} train.max_steps=100000 --run a"
    nodes = [start_node(toy, node, port, command) for node in (0, 1)]
    assert wait_until(lambda: toy.log("a"), nodes[0])
    os.kill(workers_of(nodes[1], "nmt_cli")[0], signal.SIGKILL)
    (code, errors), (other_code, _) = map(finish, nodes)
    assert code and other_code and "Rank 0 lost the other processes" in errors


def test_devices_under_a_launcher_of_ranks_get_a_warning(toy, port, monkeypatch):
    command = f"train {MICRO} train.max_steps=1 search.max_len_b=1 --devices 2"
    for name, value in launched_by_hand(port, 0, 1, LOCAL_RANK="0").items():
        monkeypatch.setenv(name, value)
    assert "--devices has no effect" in toy(command).stderr


@pytest.mark.slow
def test_a_launcher_of_one_process_a_node_leaves_the_devices_to_nmt(toy, port):
    command = f"{COMMAND} train.max_steps=8 --run"
    env = [launched_by_hand(port, node, 2) for node in (0, 1)]
    nodes = [toy.start(f"{command} nodes --devices 3", env=each) for each in env]
    (code, errors), (other_code, other_errors) = map(finish, nodes)
    assert (code, other_code) == (0, 0), errors + other_errors
    assert "Finished at step 8" in errors and "Finished" not in other_errors
    toy(f"{command} one")
    assert toy.record("nodes")["starts"][0]["processes"] == 6
    assert_same_curve(toy, "one", "nodes")


def test_processes_that_cannot_meet_are_told_about_the_interface(toy, port):
    env = launched_by_hand(port, 0, 1, GLOO_SOCKET_IFNAME="none-such")
    code, errors = finish(toy.start(f"{COMMAND} train.max_steps=1", env=env))
    assert code == 1 and "GLOO_SOCKET_IFNAME=eth0" in errors and "died" not in errors


@pytest.mark.slow
def test_a_launcher_of_one_node_leaves_the_devices_to_nmt(toy, port):
    command = f"{COMMAND} train.max_steps=2 --run a --devices 2"
    code, errors = finish(toy.start(command, env=launched_by_hand(port, 0, 1)))
    assert code == 0 and toy.record("a")["starts"][0]["processes"] == 2, errors


SRUN = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "5", "SLURM_LOCALID": "1"}
HEAD = {"MASTER_ADDR": "127.0.0.1"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (HEAD, None),
        (HEAD | SRUN | {"SLURM_STEP_NUM_NODES": "2"}, (5, 8, 1)),
        (HEAD | SRUN | {"SLURM_STEP_NUM_NODES": "8"}, (5, 8, None)),
        (SRUN | {"SLURM_STEP_NUM_NODES": "2"}, None),  # These may be eight separate runs.
        (HEAD | {"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, None),  # This is the batch script.
        (HEAD | SRUN | {"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "0"}, (3, 4, 0)),
    ],
)
def test_a_process_learns_its_place_from_torchrun_or_else_from_srun(
    monkeypatch, environment, expected
):
    monkeypatch.setattr(os, "environ", environment)
    assert placement() == expected


@pytest.mark.slow
def test_the_tasks_of_srun_train_one_model(toy, port):
    command = f"{COMMAND} train.max_steps=8 --run"
    job = HEAD | {"MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    job |= {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"}
    places = [job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]
    for task in [toy.start(f"{command} tasks", env=place) for place in places]:
        code, errors = finish(task)
        assert code == 0, errors
    toy(f"{command} one")
    assert toy.record("tasks")["starts"][0]["processes"] == 2
    assert_same_curve(toy, "one", "tasks")


def test_a_missing_port_is_named(toy, monkeypatch):
    for name, value in (HEAD | {"RANK": "0", "WORLD_SIZE": "2"}).items():
        monkeypatch.setenv(name, value)
    assert "MASTER_PORT, but it is not set" in toy.fails(f"{COMMAND} train.max_steps=1")


@pytest.mark.parametrize(
    ("visible", "local_rank", "index"), [(1, 0, 0), (1, 3, 0), (4, 3, 3), (2, 3, None)]
)
def test_a_process_that_sees_one_gpu_takes_it_whatever_its_local_rank(
    monkeypatch, visible, local_rank, index
):
    monkeypatch.setattr(context, "count_gpus", lambda: visible)
    monkeypatch.setattr(context, "with_kernels", lambda device: device)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    refusal = pytest.raises(NmtError, match="Process 3 of this machine has no GPU")
    with (
        refusal if index is None else contextlib.nullcontext(),
        context.using_device(local_rank) as device,
    ):
        assert device == torch.device("cuda", index)
