"""Test ranks on one GPU: a single one with NCCL, and two that share the card through gloo.

The runs are also rehearsed on a CPU.
"""

import os
import time

import pytest
import torch
import torch.distributed as dist

from nmt.training import trainer
from nmt.training.distributed.context import PeerLostError
from nmt.training.distributed.workers import run_in_processes
from tests.helpers import MICRO, finish
from tests.training.ranks import assert_same_curve, free_port, launched_by_hand

# Heads of 32 suit every attention kernel. The schedule does not depend on the last step.
COMMAND = (
    f"train {MICRO} model.d_model=64 model.dropout=0 train.log_every=1 train.validate_every=4 "
    "optim.schedule=inverse_sqrt optim.warmup_steps=10 search.max_len_a=0 search.max_len_b=4 "
    "train.timeout_seconds=60"
)
DEVICES = [
    pytest.param("cuda", marks=pytest.mark.cuda),
    pytest.param("cpu", marks=pytest.mark.slow),
]


def skip_without(device):
    if device == "cuda" and not (torch.cuda.is_available() and dist.is_nccl_available()):
        pytest.skip("PyTorch sees no GPU, or lacks NCCL")


def assert_like_a_plain_run(cli, device, starts):
    """The run `ranks` must have begun at these steps, with these numbers of processes."""
    cli(f"{COMMAND} --devices 1 --run plain train.max_steps=12")
    (plain,), own = (cli.record(run)["starts"] for run in ("plain", "ranks"))
    assert [(start["step"], start["processes"]) for start in own] == starts
    assert {start["device"] for start in own} == {plain["device"]}
    assert (plain["device"] == "CPU") == (device == "cpu")
    # Half precision rounds differently when the sentences are grouped differently.
    assert_same_curve(cli, "plain", "ranks", tolerance=0.03 if device == "cuda" else 5e-3)
    # Adam would hide a wrong factor in the gradients' sum from the curve, but their norm shows it.
    one, other = ([e["gradient_norm"] for e in cli.log(run)] for run in ("plain", "ranks"))
    assert other == pytest.approx(one, rel=0.1)


@pytest.mark.parametrize("device", DEVICES)
def test_a_group_of_one_rank_trains_and_resumes_like_a_plain_run(toy, monkeypatch, device):
    skip_without(device)
    backends, record_start = [], trainer.record_start
    for steps in (4, 12):
        with monkeypatch.context() as launcher:
            place = launched_by_hand(free_port(), 0, 1, LOCAL_RANK="0", NCCL_SOCKET_IFNAME="lo")
            for name, value in place.items():
                launcher.setenv(name, value)
            launcher.setattr(
                trainer,
                "record_start",
                lambda *start: backends.append(dist.get_backend()) or record_start(*start),
            )
            toy(f"{COMMAND} --run ranks train.max_steps={steps}")
    assert backends == 2 * ["nccl" if device == "cuda" else "gloo"]
    assert_like_a_plain_run(toy, device, [(0, 1), (4, 1)])


@pytest.mark.parametrize("device", DEVICES)
def test_two_ranks_on_one_card_continue_a_run_and_hand_it_back(toy, device):
    skip_without(device)
    toy(f"{COMMAND} --devices 1 --run ranks train.max_steps=4")
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    port, visible = free_port(), {"CUDA_VISIBLE_DEVICES": first if device == "cuda" else ""}
    places = [launched_by_hand(port, rank, 2, LOCAL_RANK=str(rank)) | visible for rank in (0, 1)]
    ranks = [toy.start("train --run ranks train.max_steps=8", env=place) for place in places]
    codes, errors = zip(*map(finish, ranks), strict=True)
    assert codes == (0, 0), "\n".join(errors)
    assert ("share a GPU" in errors[0]) == (device == "cuda")
    toy("train --devices 1 --run ranks train.max_steps=12")
    assert_like_a_plain_run(toy, device, [(0, 1), (4, 2), (8, 1)])


def sum_behind_a_stuck_gpu(distributed):
    gradients = torch.ones(8, device=distributed.device)
    torch.cuda._sleep(10**10)  # These cycles take five seconds at 2 GHz.
    dist.all_reduce(gradients, async_op=True).wait()
    gradients.sum().item()
    time.sleep(1)  # A sum that really hangs would not end until nmt has noticed.
    return distributed.from_main(lambda: "saved")


@pytest.mark.cuda
def test_a_timeout_of_nccls_ends_in_advice_and_not_in_a_crash(monkeypatch):
    skip_without("cuda")
    if not hasattr(dist.ProcessGroupNCCL, "get_error"):
        pytest.skip("this PyTorch does not tell of NCCL's timeouts")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    with pytest.raises(PeerLostError, match=r"(?s)kept silent for train.timeout_seconds.*NCCL"):
        run_in_processes(sum_behind_a_stuck_gpu, 1, timeout_seconds=3)
