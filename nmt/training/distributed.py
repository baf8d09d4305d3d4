"""The processes that train one model together. A single process is a group of one."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.nn.attention import SDPBackend, sdpa_kernel

from nmt.errors import NmtError, explain_os_error

T = TypeVar("T")

# Preparing a large corpus takes hours. A process that dies meanwhile is noticed at once anyway.
_SETUP_TIMEOUT = timedelta(days=2)


class PeerLostError(NmtError):
    """Another process failed, and this one only noticed."""


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    size: int = 1
    # Always gloo, so that agreeing on small things never waits for a GPU.
    hosts: dist.ProcessGroup | None = None

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_reduce_max(self, *values: int) -> list[int]:
        """The largest of each value over all processes: for flags, whether any has it set."""
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.int64)
        dist.all_reduce(shared, dist.ReduceOp.MAX, self.hosts)
        return shared.tolist()

    def all_reduce_sums(self, sums: Mapping[str, torch.Tensor]) -> dict[str, float]:
        """Each name's sum over the processes that have it."""
        totals: dict[str, float] = {}
        for own in self.gather({name: float(value) for name, value in sums.items()}):
            totals |= {name: totals.get(name, 0.0) + value for name, value in own.items()}
        return totals

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.hosts)
        return values

    def from_main(self, work: Callable[[], T], is_slow: bool = False) -> T:
        """Rank 0 does `work` while the others wait. All get its result, or its error."""
        if self.size == 1:
            return work()
        group = dist.new_group(backend="gloo", timeout=_SETUP_TIMEOUT) if is_slow else self.hosts
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = work()
            except NmtError as error:
                outcome[1] = str(error)
            except OSError as error:
                outcome[1] = explain_os_error(error)
        dist.broadcast_object_list(outcome, src=0, group=group)
        if outcome[1]:
            raise NmtError(outcome[1]) if self.is_main else PeerLostError(f"Rank 0: {outcome[1]}")
        return outcome[0]


def started_by_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))


@contextlib.contextmanager
def using_device(local_rank: int) -> Iterator[torch.device]:
    if not torch.cuda.is_available():
        yield torch.device("cpu")
        return
    if local_rank >= torch.cuda.device_count():
        raise NmtError(
            f"Process {local_rank} of this machine has no GPU: {torch.cuda.device_count()} are "
            "visible. Start one process for each GPU."
        )
    # Not cuDNN's attention: it plans anew for each shape, and ours never repeat.
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with torch.cuda.device(local_rank), sdpa_kernel(kernels):
        yield torch.device("cuda", local_rank)


@contextlib.contextmanager
def joined(
    rank: int,
    size: int,
    device: torch.device,
    timeout_seconds: float,
    store_file: str | None = None,
) -> Iterator[DistributedContext]:
    """Meet the other processes: through `store_file`, or else at the address torchrun gives."""
    timeout = timedelta(seconds=timeout_seconds)
    try:
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=dist.FileStore(store_file, size) if store_file else None,
            rank=rank,
            world_size=size,
            timeout=timeout,
        )
        yield DistributedContext(
            device, rank, size, dist.new_group(backend="gloo", timeout=timeout)
        )
        # Not after a failure: this can wait for a process that will never answer.
        dist.destroy_process_group()
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise PeerLostError(
            f"Rank {rank} lost the other processes: one died, or kept silent for "
            f"train.timeout_seconds ({timeout_seconds:g}). Its own output has the cause. Run the "
            f"same command again to continue from the last checkpoint.\n{error}".strip()
        ) from None
