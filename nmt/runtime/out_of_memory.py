"""Recognise a lack of memory on any device, and try again with a smaller batch."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from nmt.errors import NmtError

Result = TypeVar("Result")


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator, cuBLAS and C++ code raise a plain RuntimeError.
    signs = ("DefaultCPUAllocator", "CUBLAS_STATUS_ALLOC_FAILED", "out of memory", "bad_alloc")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )


def with_shrinking(
    attempt: Callable[[int], Result], size: int, least: int = 1, factor: float = 0.5
) -> tuple[Result, int]:
    """Call `attempt(size)`, shrinking `size` until memory suffices. Return the result and size."""
    while True:
        try:
            return attempt(size), size
        except (RuntimeError, MemoryError) as error:
            if size <= least or not is_out_of_memory(error):
                raise
        size = max(least, int(size * factor))


@contextlib.contextmanager
def explaining_out_of_memory(message: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise NmtError(message) from None
