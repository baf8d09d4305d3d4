"""Start one process a device on this machine, and see to it that they end together."""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar

import torch

from nmt.errors import NmtError, explain_os_error
from nmt.parallel import exit_with_parent
from nmt.training.cluster import Cluster, PeerLostError, joined
from nmt.training.signals import StopRequest, stop_requests

T = TypeVar("T")

GRACE_SECONDS = 5  # After one process fails, the others get this long before they are killed.


@dataclass(frozen=True)
class _Failure:
    message: str
    is_cause: bool = True  # False where the process only noticed that another had failed.


def run_in_processes(work: Callable[[Cluster], T], count: int, timeout_seconds: float) -> T:
    """Call `work`, which must pickle, in each of `count` processes. Return rank 0's result."""
    context = multiprocessing.get_context("spawn")
    threads = max(1, torch.get_num_threads() // count)
    processes: list[BaseProcess] = []
    inboxes = []
    with stop_requests() as request, tempfile.TemporaryDirectory(prefix="nmt-") as meeting_place:
        store = str(Path(meeting_place) / "store")
        try:
            for rank in range(count):
                inbox, outbox = context.Pipe(duplex=False)
                arguments = (work, rank, count, threads, timeout_seconds, store, outbox)
                processes.append(context.Process(target=_worker, args=arguments))
                processes[-1].start()
                inboxes.append(inbox)
                outbox.close()
            results = _supervise(processes, inboxes, request)
        finally:
            for process in processes:
                process.kill()
                process.join()
    if any(process.exitcode == -request.signal for process in processes if request.signal):
        sys.exit(128 + request.signal)  # It came before they could handle it: nothing was trained.
    if failures := [result for result in results.values() if isinstance(result, _Failure)]:
        raise NmtError(max(failures, key=lambda failure: failure.is_cause).message)
    return results[0]


def _supervise(
    processes: list[BaseProcess], inboxes: list[Any], request: StopRequest
) -> dict[int, Any]:
    """Each process's result or failure, in order of arrival. Signals are passed on meanwhile."""
    results: dict[int, Any] = {}
    deadline, passed_on = float("inf"), False
    while len(results) < len(processes) and time.monotonic() < deadline:
        if request.signal and not passed_on:
            passed_on = True
            for process in processes:
                if process.pid and process.is_alive():
                    os.kill(process.pid, request.signal)
        pending = [inbox for rank, inbox in enumerate(inboxes) if rank not in results]
        for inbox in wait(pending, timeout=0.1):
            rank = inboxes.index(inbox)
            results[rank] = _receive(inboxes[rank], processes[rank], rank)
            if isinstance(results[rank], _Failure):
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
    return results


def _receive(inbox: Connection, process: BaseProcess, rank: int) -> object:
    try:
        return inbox.recv()
    except EOFError:
        process.join()
    code = process.exitcode or 0
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
    if how.endswith("SIGKILL"):
        how += ", which is often the system running out of memory"
    return _Failure(
        f"Rank {rank} {how}. Run the same command again to continue from the last checkpoint."
    )


def _worker(
    work: Callable[[Cluster], object],
    rank: int,
    count: int,
    threads: int,
    timeout_seconds: float,
    store: str,
    outbox: Connection,
) -> None:
    exit_with_parent()
    torch.set_num_threads(threads)
    if sys.platform == "linux":  # All are on this machine, whose name may not even resolve.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    try:
        with (
            stop_requests(in_worker=True),
            joined(rank, count, rank, timeout_seconds, store) as cluster,
        ):
            result = work(cluster)
    except NmtError as error:
        result = _Failure(str(error), is_cause=not isinstance(error, PeerLostError))
    except OSError as error:
        result = _Failure(explain_os_error(error))
    except Exception:
        result = _Failure(f"Rank {rank} failed:\n{traceback.format_exc()}")
    outbox.send(result)
