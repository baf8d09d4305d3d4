"""Tune how this process frees memory: glibc's allocator, and Python's garbage collector."""

import contextlib
import ctypes
import gc
import platform
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # The values come from glibc's malloc.h.


def keep_freed_memory() -> None:
    """Tune glibc's allocator for tensor work, for the rest of this process.

    By default glibc returns large blocks at once, and each step faults the same pages in again.
    """
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Return freed memory to the system. Freed weights leave holes that new ones do not fit."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pause the slow search for cycles: translating makes many small objects, but no cycles."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
