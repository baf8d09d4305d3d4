"""Work in other processes, which never outlive the one that started them."""

import collections
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from nmt.errors import NmtError

Item = TypeVar("Item")
Result = TypeVar("Result")

INLINE_ITEMS = 8  # Starting processes takes longer than a small job does.


def usable_cores() -> int:
    """On a cluster, a job may use fewer cores than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def exit_with_parent() -> None:
    """Call this in a child. An orphan could go on writing after its parent's lock was freed."""
    parent = multiprocessing.parent_process()
    assert parent

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    exit_with_parent()


def map_on_all_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in order, holding only a few items for each core at a time."""
    remaining, cores = iter(items), usable_cores()
    yield from map(function, itertools.islice(remaining, INLINE_ITEMS if cores > 1 else None))
    if not (first := list(itertools.islice(remaining, 1))):
        return
    pending: collections.deque[Future[Result]] = collections.deque()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _start_worker) as pool:
        try:
            for item in itertools.chain(first, remaining):
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * cores:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenProcessPool:
            raise NmtError("A worker process was killed. Run the same command again.") from None
