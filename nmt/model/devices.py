"""Choosing a device, keeping it busy, and coping when it runs out of memory."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from nmt.errors import NmtError

Item = TypeVar("Item")
Result = TypeVar("Result")

DTYPES = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MOST_THREADS = 2  # More would mostly wait for the interpreter's lock.


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The device that `name` names, or else CUDA where it is present."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise NmtError(f"{name!r} is no device. Use cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise NmtError(
            f"There is no device {name}: PyTorch sees {torch.cuda.device_count()} GPUs. "
            "Use cpu, or check CUDA_VISIBLE_DEVICES."
        )
    if device.type not in ("cpu", "cuda"):
        try:
            torch.zeros(1, device=device).tolist()
        except (RuntimeError, AssertionError, ImportError):
            raise NmtError(f"This PyTorch cannot compute on {name}. Use cpu or cuda.") from None
    return device


def map_on_shared_cores(
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`map` in threads that share the cores, so that one computes while one is in Python."""
    cores = torch.get_num_threads()
    if cores < _MOST_THREADS or len(items) < 2 * _MOST_THREADS or not _thread_count_setters():
        yield from map(function, items)
        return

    def take_share() -> None:
        torch.get_num_threads()  # A thread's first call would otherwise undo the next lines.
        for set_count in _thread_count_setters():
            set_count(cores // _MOST_THREADS)

    pool = ThreadPoolExecutor(_MOST_THREADS, initializer=take_share)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


@functools.cache
def _thread_count_setters() -> list[Callable[[int], object]]:
    """Those of OpenMP and MKL, which hold for the calling thread alone. Empty if one is missing.

    `torch.set_num_threads` calls them too, but also changes the count for every new thread.
    """
    names = ["omp_set_num_threads"]
    if torch.backends.mkl.is_available():
        names.append("MKL_Set_Num_Threads_Local")
    try:
        libraries = ctypes.CDLL(torch._C.__file__)
        return [getattr(libraries, name) for name in names]
    except (OSError, AttributeError):
        return []


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator, cuBLAS and C++ code raise a plain RuntimeError.
    signs = ("DefaultCPUAllocator", "CUBLAS_STATUS_ALLOC_FAILED", "out of memory", "bad_alloc")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )


def with_halving(attempt: Callable[[int], Result], size: int, least: int = 1) -> tuple[Result, int]:
    """`attempt(size)`, at half the size each time that memory runs out, and the size that did."""
    while True:
        try:
            return attempt(size), size
        except (RuntimeError, MemoryError) as error:
            if size <= least or not is_out_of_memory(error):
                raise
        size = max(least, size // 2)


@contextlib.contextmanager
def explaining_out_of_memory(message: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise NmtError(message) from None
