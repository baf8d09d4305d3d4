"""Get a fair share of a CPU on which other programs are busy too.

OpenMP's threads spin while they wait for each other. On idle cores that is quickest. On busy ones
it uses up their time slices, while the thread that they wait for gets none. So they should spin
only while the cores are free. The number of threads stays the same, and so do all results.
Without this, two trainings that share two cores each run about twelve times as slowly.

GNU OpenMP reads its settings once, at start. But its manual has one rule that applies at any time:
it all but stops spinning while it has more threads than there are cores. Idle threads count.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from nmt.runtime.processes import usable_cores

_SECONDS_BETWEEN_LOOKS = 0.2
_BUSY = 0.2  # The CPU is busy if the threads' waits for a core add up to this share of the time.
_SECONDS_WITHOUT_SPINNING = 10  # Spinning then resumes, to see whether the CPU is still busy.
_THREADS = Path("/proc/self/task")


@contextlib.contextmanager
def fair_share_of_cores() -> Iterator[None]:
    """Stop OpenMP's spinning while the CPU is busy: on Linux, unless the user set how it waits."""
    is_chosen = any(name in os.environ for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"))
    if is_chosen or torch.get_num_threads() < 2 or not _THREADS.exists():
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=[done], daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _watch(done: threading.Event) -> None:
    while True:
        start, waited = time.monotonic(), _seconds_waited()
        if done.wait(_SECONDS_BETWEEN_LOOKS):
            return
        if _seconds_waited() - waited > _BUSY * (time.monotonic() - start):
            with _more_threads_than_cores():
                done.wait(_SECONDS_WITHOUT_SPINNING)


def _seconds_waited() -> float:
    """Return how long this process's threads have been ready to run, but without a core."""
    nanoseconds = 0
    for path in _THREADS.glob("*/schedstat"):
        with contextlib.suppress(OSError):  # The thread may just have ended.
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9


@contextlib.contextmanager
def _more_threads_than_cores() -> Iterator[None]:
    release, team = threading.Event(), torch.get_num_threads()

    def keep_a_team() -> None:
        torch.zeros(1 << 17)  # This size starts the thread's own OpenMP team, which ends with it.
        release.wait()

    count = -(-(usable_cores() - 1) // max(1, team - 1))
    keepers = [threading.Thread(target=keep_a_team, daemon=True) for _ in range(max(1, count))]
    for keeper in keepers:
        keeper.start()
    try:
        yield
    finally:
        release.set()
        for keeper in keepers:
            keeper.join()
