"""Connect and watch NCCL, which sums the gradients of several GPUs, and explain its failures."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

# Two sizes are sent, since NCCL routes small and large messages apart and connects on first use.
_FIRST_MESSAGES = (1, 1 << 22)
_SECONDS_BETWEEN_LOOKS = 0.5


def card_of(device: torch.device) -> str:
    """Return a name that is equal in two processes if they use one GPU, or else "cpu"."""
    if device.type != "cuda":
        return "cpu"
    card = torch.cuda.get_device_properties(device)
    # Some of AMD's cards have no UUID of their own, and an older PyTorch does not give the bus.
    return f"{socket.gethostname()} {card.uuid} {getattr(card, 'pci_bus_id', '')}"


def default_backend(device: torch.device) -> Any:
    """Return the `ProcessGroupNCCL` behind the default group."""
    assert dist.group.WORLD is not None
    return dist.group.WORLD._get_backend(device)


def connect(device: torch.device) -> None:
    """Make NCCL connect now, so that a fault in the machine's set-up shows before any work.

    NCCL also takes its share of the GPU's memory, before the micro-batches are fitted to the rest.
    """
    for size in _FIRST_MESSAGES:
        message = torch.zeros(size, device=device)
        dist.all_reduce(message)
        dist.broadcast(message, src=0)
        message[0].item()


def set_up_fault(error: str, is_connected: bool) -> str | None:
    """Return the remedy if `error` is NCCL's own, and not caused by another process's exit."""
    is_echo = "ncclRemoteError" in error or "retrieving ncclUniqueId" in error
    if is_echo or "nccl" not in error.lower():
        return None
    if "shared memory segment" in error or "/dev/shm" in error:
        return (
            "NCCL lacks shared memory, so make /dev/shm larger. Docker gives a container 64 MB, "
            "unless it is started with an option such as --shm-size=1g."
        )
    if is_connected:
        return None
    return (
        "NCCL could not connect the GPUs, and NCCL_DEBUG=INFO makes it say why. On several "
        "machines, name the interface that they share, as in NCCL_SOCKET_IFNAME=eth0."
    )


@contextlib.contextmanager
def watched(backend: Any, has_failed: threading.Event) -> Iterator[None]:
    """If an operation of NCCL's times out or fails, set `has_failed` and release the GPU.

    The main thread cannot notice such a failure, since it waits for the GPU, which waits for
    NCCL. PyTorch's own watchdog does, and crashes the process a minute later. Aborting NCCL
    within that minute lets the main thread go on and report. The sums that it then finds are
    wrong, which is why `has_failed` is set first.
    """
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            if backend.get_error().name != "SUCCESS":
                has_failed.set()
                backend.abort()
                return

    if hasattr(backend, "get_error"):  # PyTorch 2.6 lacks it.
        threading.Thread(target=watch, name="nmt-nccl-watch", daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
