"""Start one training process for each device of this machine, and collect their results."""

import functools
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import torch
import torch.distributed as dist

from nmt.errors import NmtError
from nmt.runtime.allocator import keep_freed_memory
from nmt.runtime.supervisor import CrashError, DeathError, supervising
from nmt.training.distributed.context import DistributedContext, PeerLostError, joined, using_device
from nmt.training.distributed.launchers import meeting_address

T = TypeVar("T")
GRACE_SECONDS = 5  # After one process fails, the others get this long before they are killed.


@dataclass(frozen=True)
class Ranks:
    """These ranks are the part of a job that one machine runs."""

    first: int
    in_all: int
    # The processes meet in this file, or else at the launcher's address.
    store_file: str | None = None

    def store(self, timeout_seconds: float) -> dist.Store:
        if self.store_file:
            return dist.FileStore(self.store_file, self.in_all)
        client = dist.TCPStore(*meeting_address(), timeout=timedelta(seconds=timeout_seconds))
        return dist.PrefixStore("nmt-workers", client)


def run_in_processes(
    work: Callable[[DistributedContext], T],
    count: int,
    timeout_seconds: float,
    ranks: Ranks | None = None,
) -> T | None:
    """Call `work`, which must pickle, in each of `count` processes. Return the first one's result.

    The result is None if a signal came while they were starting, before they could handle it.
    """
    threads, deadline, failures = max(1, torch.get_num_threads() // count), math.inf, []
    with tempfile.TemporaryDirectory(prefix="nmt-") as meeting_place, supervising() as supervisor:
        ranks = ranks or Ranks(0, count, str(Path(meeting_place) / "store"))
        for rank in range(count):
            supervisor.start(
                functools.partial(_worker, work, rank, ranks, threads, timeout_seconds)
            )
        while supervisor.running and time.monotonic() < deadline:
            for task in supervisor.collect():
                if isinstance(task.outcome, NmtError):
                    deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
                    rank = ranks.first + supervisor.started.index(task)
                    failures.append(_with_rank(task.outcome, rank))
    number = supervisor.request.signal
    if number and any(task.process.exitcode == -number for task in supervisor.started):
        return None
    if failures:
        raise next((each for each in failures if not isinstance(each, PeerLostError)), failures[0])
    return supervisor.started[0].outcome


def _with_rank(failure: NmtError, rank: int) -> NmtError:
    if isinstance(failure, DeathError):
        return NmtError(
            f"Rank {rank} {failure}. Run the same command again to continue from the last "
            "checkpoint."
        )
    return (
        NmtError(f"Rank {rank} failed:\n{failure}") if isinstance(failure, CrashError) else failure
    )


def _worker(
    work: Callable[[DistributedContext], T],
    local_rank: int,
    ranks: Ranks,
    threads: int,
    timeout_seconds: float,
) -> T:
    torch.set_num_threads(threads)
    if sys.platform == "linux" and ranks.store_file:
        # Use loopback, since all ranks are on this machine and its name may not even resolve.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    keep_freed_memory()
    rank, store = ranks.first + local_rank, ranks.store(timeout_seconds)
    with (
        using_device(local_rank) as device,
        joined(rank, ranks.in_all, device, timeout_seconds, store) as distributed,
    ):
        return work(distributed)
