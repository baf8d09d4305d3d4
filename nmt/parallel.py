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
from typing import Any, TypeVar

from nmt.errors import NmtError

Item = TypeVar("Item")
Result = TypeVar("Result")

INLINE_ITEMS = 8  # Starting processes takes longer than a small job does.

_worker: dict[str, Any] = {}  # Filled in a worker process only.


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


def worker_number() -> int:
    """In a worker, which one it is, from 0."""
    return _worker["number"]


def _start_worker(function: Callable[[Any], Any], started: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    exit_with_parent()
    with started.get_lock():
        _worker.update(function=function, number=started.value)
        started.value += 1


def _work(item: object) -> Any:
    return _worker["function"](item)


def map_in_processes(
    function: Callable[[Item], Result], items: Iterable[Item], processes: int
) -> Iterator[Result]:
    """`map`, in order, holding only a few items at a time. Each process keeps one `function`."""
    context = multiprocessing.get_context("spawn")
    pending: collections.deque[Future[Result]] = collections.deque()
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(
        processes, context, _start_worker, (function, context.Value("i"))
    ) as pool:
        try:
            for item in items:
                pending.append(pool.submit(_work, item))
                if len(pending) > 2 * processes:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenProcessPool:
            raise NmtError("A worker process was killed. Run the same command again.") from None
        except (KeyboardInterrupt, GeneratorExit):  # Nobody wants the work that is under way.
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            raise


def map_on_all_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    remaining, cores = iter(items), usable_cores()
    yield from map(function, itertools.islice(remaining, INLINE_ITEMS if cores > 1 else None))
    if first := list(itertools.islice(remaining, 1)):
        yield from map_in_processes(function, itertools.chain(first, remaining), cores)
