"""Run work in other processes, which never outlive the one that started them."""

import collections
import contextlib
import functools
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar, cast

from nmt import registry
from nmt.errors import NmtError

Item = TypeVar("Item")
Result = TypeVar("Result")

INLINE_ITEMS = 8  # Starting processes takes longer than a small job does.


_worker: dict[str, Any] = {}  # Only a worker process fills this dictionary.


def usable_cores() -> int:
    """Count the cores that this process may use. On a cluster, that may not be all of them."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def worker_number() -> int:
    """Return the number of the worker process that calls this, counted from 0."""
    return _worker["number"]


@contextlib.contextmanager
def worker_context() -> Iterator[tuple[Any, Callable[[], None]]]:
    """Yield a multiprocessing context, and a function that each of its processes must call first.

    The context is loky's, which does not run the caller's script again in each process. So a script
    needs no `if __name__ == "__main__"`, and a notebook works too.
    """
    from loky.backend import get_context

    context = get_context("loky")
    lifeline, held_by_parent = context.Pipe(duplex=False)
    with lifeline, held_by_parent:
        yield context, functools.partial(_join_parent, lifeline, registry.for_worker())


def _join_parent(lifeline: Connection, plugins: tuple[list[Path], bytes]) -> None:
    def exit_with_parent() -> None:
        # An orphan could go on writing after its parent's lock was freed.
        lifeline.poll(None)  # Nothing is ever sent, so this returns when the parent is gone.
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    registry.load_in_worker(*plugins)


def _start_worker(join: Callable[[], None], function: Callable[[Any], Any], numbers: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    join()
    _worker.update(function=function, number=numbers.get())


def _work(item: object) -> Any:
    return _worker["function"](item)


def map_in_processes(
    function: Callable[[Item], Result], items: Iterable[Item], processes: int
) -> Iterator[Result]:
    """Map `function` over `items` in order, a few at a time. Each process gets `function` once."""
    pending: collections.deque[Future[Result]] = collections.deque()
    others = set(multiprocessing.active_children())
    with contextlib.ExitStack() as stack:
        context, join = stack.enter_context(worker_context())
        numbers = context.SimpleQueue()  # Each worker takes its number from this queue.
        for number in range(processes):
            numbers.put(number)
        pool = stack.enter_context(
            ProcessPoolExecutor(processes, context, _start_worker, (join, function, numbers))
        )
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
                with contextlib.suppress(ProcessLookupError):  # loky's processes lack `kill`.
                    os.kill(cast(int, process.pid), signal.SIGKILL)
            raise


def map_on_all_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    remaining, cores = iter(items), usable_cores()
    yield from map(function, itertools.islice(remaining, INLINE_ITEMS if cores > 1 else None))
    if first := list(itertools.islice(remaining, 1)):
        yield from map_in_processes(function, itertools.chain(first, remaining), cores)
