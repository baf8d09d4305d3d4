"""Test when NCCL is used and how its failures are reported, with gloo and mocks in its place.

test_cuda_ranks.py has the tests with NCCL itself.
"""

import threading
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from nmt import NmtError
from nmt.training.distributed import nccl
from nmt.training.distributed.context import PeerLostError, joined
from nmt.training.update import Updater
from tests.helpers import MICRO
from tests.training.ranks import free_port, launched_by_hand

CPU = torch.device("cpu")
SMALL_SHM = (
    "NCCL error in: NCCLUtils.hpp:268, unhandled system error, NCCL version 2.21.5\n"
    "Last error:\nError while creating shared memory segment /dev/shm/nccl-1YsMbG (size 7340384)"
)


class Backend:
    """This stand-in has the two methods of `ProcessGroupNCCL` that nmt calls."""

    def __init__(self):
        self.error, self.aborted, self.chosen = "SUCCESS", threading.Event(), []

    def get_error(self):
        return SimpleNamespace(name=self.error)

    def abort(self):
        self.aborted.set()


@pytest.fixture
def backend(monkeypatch):
    """This process has a GPU, and whatever its job's size, it ends up in a gloo group of one."""
    backend, init = Backend(), dist.init_process_group

    def init_alone(name, **_):
        backend.chosen.append(name)
        init("gloo", store=dist.HashStore(), rank=0, world_size=1)

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(dist, "init_process_group", init_alone)
    monkeypatch.setattr(nccl, "card_of", lambda _: "first")
    monkeypatch.setattr(nccl, "default_backend", lambda _: backend)
    monkeypatch.setattr(nccl, "_SECONDS_BETWEEN_LOOKS", 0.001)
    yield backend
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture
def launched(toy, monkeypatch):
    for name, value in launched_by_hand(free_port(), 0, 1, LOCAL_RANK="0").items():
        monkeypatch.setenv(name, value)
    return toy


def beside(*cards):
    """Join as rank 0 a job whose other ranks have these cards."""
    store = dist.HashStore()
    for rank, card in enumerate(cards, 1):
        store.set(f"card/{rank}", card)
    return joined(0, 1 + len(cards), CPU, 10, store)


@pytest.mark.parametrize(
    ("others", "chosen"),
    [([], "nccl"), (["second"], "nccl"), (["first"], "gloo"), (["second", "second"], "gloo")],
)
def test_nccl_is_used_unless_two_ranks_share_a_card(backend, others, chosen):
    with beside(*others) as distributed:
        assert backend.chosen == [chosen] and distributed.shares_a_gpu == (chosen == "gloo")


def test_a_rank_without_a_gpu_is_named(backend):
    with pytest.raises(NmtError, match="Rank 2 has no GPU"), beside("second", "cpu"):
        pass


@pytest.mark.parametrize(
    ("error", "advice", "is_own"),
    [
        (SMALL_SHM, "--shm-size", True),
        ("NCCL error: ncclInternalError: Bootstrap : no socket interface", "NCCL_DEBUG", True),
        ("NCCL error: ncclRemoteError: a remote process exiting", "one died", False),
        ("[1] is setting up NCCL communicator and retrieving ncclUniqueId", "one died", False),
    ],
)
def test_a_fault_in_the_set_up_is_reported_as_such_before_any_work(
    backend, monkeypatch, error, advice, is_own
):
    def fail(*_):
        raise dist.DistBackendError(error)

    monkeypatch.setattr(dist, "all_reduce", fail)
    with pytest.raises(NmtError, match=advice) as raised, beside("second"):
        pytest.fail("the work began")
    assert error in str(raised.value)
    assert isinstance(raised.value, PeerLostError) != is_own
    assert ("Run the same command again" in str(raised.value)) != is_own


def test_shared_memory_that_runs_out_later_is_reported_as_such(backend):
    with pytest.raises(NmtError, match="--shm-size"), beside("second"):
        raise dist.DistBackendError(SMALL_SHM)


def test_after_a_timeout_the_run_ends_with_advice_and_saves_no_wrong_sum(
    backend, launched, monkeypatch
):
    update = Updater.update

    def hang_in_the_third(updater, batch, step, *others):
        update(updater, batch, step, *others)
        if step == 3:
            backend.error = "TIMEOUT"
            assert backend.aborted.wait(30)  # A GPU would wait like this.

    monkeypatch.setattr(Updater, "update", hang_in_the_third)
    errors = launched.fails(f"train {MICRO} train.max_steps=5 train.save_every=1 --run a")
    assert "kept silent for train.timeout_seconds" in errors and "NCCL's timed out" in errors
    assert launched.checkpoints("a")[-1] == 2
    assert "NCCL's timed out" in launched.record("a")["stopped"]
