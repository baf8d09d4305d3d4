"""Share the CPU's cores among threads that each run PyTorch or the kernels."""

import ctypes
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


def can_share_cores() -> bool:
    return torch.get_num_threads() > 1 and bool(_thread_count_setters())


def on_shared_cores(
    tasks: Sequence[Iterator[Result]], cancel: Callable[[], object]
) -> Generator[Result, None, None]:
    """Run each iterator in a thread with a share of the cores, and yield what they all yield.

    After an error or Ctrl-C, `cancel` is called to hurry the other threads to their end.
    """
    if len(tasks) < 2:
        yield from itertools.chain(*tasks)
        return
    share = max(1, torch.get_num_threads() // len(tasks))
    results: queue.SimpleQueue[Result | Future[None]] = queue.SimpleQueue()
    stop = threading.Event()

    def run(task: Iterator[Result]) -> None:
        use_cores(share)
        for result in task:
            results.put(result)
            if stop.is_set():
                return

    with ThreadPoolExecutor(len(tasks)) as pool:
        try:
            for task in tasks:
                pool.submit(run, task).add_done_callback(results.put)
            for _ in tasks:
                while not isinstance(result := results.get(), Future):
                    yield result
                result.result()  # This raises any error that the task raised.
        except BaseException:
            stop.set()
            cancel()
            raise


def use_cores(count: int) -> None:
    """Set how many cores PyTorch uses for the calling thread, and for no other thread."""
    torch.get_num_threads()  # A thread's first call would otherwise undo the next lines.
    for set_count in _thread_count_setters():
        set_count(count)


def _thread_count_setters() -> list[Any]:
    """Return OpenMP's and MKL's setters of one thread's thread count, or [] if one is missing.

    `torch.set_num_threads` calls them too, but also changes the count for every new thread.
    """
    names = ["omp_set_num_threads"]
    if torch.backends.mkl.is_available():
        names.append("MKL_Set_Num_Threads_Local")
    return torch_functions(*names)


@functools.cache
def torch_functions(*names: str) -> list[Any]:
    """Find C functions in PyTorch's own libraries, such as OpenMP. Return [] if one is missing."""
    try:
        libraries = ctypes.CDLL(torch._C.__file__)
        return [getattr(libraries, name) for name in names]
    except (OSError, AttributeError):
        return []
