"""Choose a device, share the CPU's cores among threads, and recover when memory runs out."""

import contextlib
import ctypes
import functools
import itertools
import queue
import re
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

import torch

from nmt.errors import NmtError

Result = TypeVar("Result")

DTYPES = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device. Without a name, return CUDA if it is usable, and else the CPU."""
    if name is None:
        return with_kernels(torch.device("cuda" if count_gpus() else "cpu"))
    try:
        device = torch.device(name)
    except RuntimeError:
        raise NmtError(f"{name!r} is not a device. Use cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and (device.index or 0) >= count_gpus():
        raise NmtError(
            f"There is no device {name}: PyTorch sees {count_gpus()} GPUs. "
            + (why_gpus_are_unusable() or "Use cpu, or check CUDA_VISIBLE_DEVICES.")
        )
    if device.type not in ("cpu", "cuda"):
        try:
            torch.zeros(1, device=device).tolist()
        except (RuntimeError, AssertionError, ImportError):
            raise NmtError(f"This PyTorch cannot compute on {name}. Use cpu or cuda.") from None
    return with_kernels(device)


def count_gpus() -> int:
    """Count the usable GPUs. `device_count` alone also counts those whose driver is too old."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def why_gpus_are_unusable() -> str | None:
    if count_gpus() or not torch.cuda.device_count():
        return None
    return (
        f"This machine has a GPU, but this PyTorch, built for CUDA {torch.version.cuda}, cannot "
        "use it. Update the NVIDIA driver, or install a PyTorch for the CUDA that nvidia-smi shows."
    )


def with_kernels(device: torch.device) -> torch.device:
    """Refuse a card that is older or newer than all those that this PyTorch was built for."""
    if device.type != "cuda" or not torch.version.cuda:
        return device
    major, minor = torch.cuda.get_device_capability(device)
    targets = " ".join(torch.cuda.get_arch_list())
    if not (built_for := [int(n) for n in re.findall(r"_(\d+)", targets)]):
        return device
    # Kernels also run on later cards of their major version. The driver compiles PTX, which is
    # listed as compute_N, for any later card.
    has_ptx = re.search(r"compute_\d+\b", targets)
    if 10 * major + minor < min(built_for):
        limit, build = f"oldest are for sm_{min(built_for)}", "an older CUDA, such as 12.6"
    elif major > max(built_for) // 10 and not has_ptx:
        limit, build = f"newest are for sm_{max(built_for)}", "a newer CUDA, such as 13.0"
    else:
        return device
    raise NmtError(
        f"This PyTorch has no kernels for the {torch.cuda.get_device_name(device)} "
        f"(sm_{major}{minor}): its {limit}. Install a build for {build}, or hide the card with "
        "CUDA_VISIBLE_DEVICES= to use the CPU."
    )


def has_bf16(gpu: torch.device) -> bool:
    """Return whether a GPU computes in bf16 without emulating it."""
    card = torch.cuda.get_device_properties(gpu)
    if not torch.version.hip:
        return card.major >= 8
    # PyTorch claims bf16 for all of AMD's cards, but those before the MI100 and RDNA 3 lack it.
    return not re.match(r"gfx(8\w\w|90[02469c]|10\w\w)\b", card.gcnArchName)


def mixed_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return (
        contextlib.nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)
    )


def free_memory(device: torch.device) -> int:
    """Return the bytes that a GPU can still give this process, including PyTorch's cached ones."""
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + kept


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


@functools.cache
def _thread_count_setters() -> list[Callable[[int], object]]:
    """Return OpenMP's and MKL's setters of one thread's thread count, or [] if one is missing.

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
