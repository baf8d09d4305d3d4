"""The processes that train one model together. A single process is a cluster of one."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from nmt.errors import NmtError, explain_os_error

T = TypeVar("T")

# Preparing a large corpus takes hours. A process that dies meanwhile is noticed at once anyway.
_SETUP_TIMEOUT = timedelta(days=2)


class PeerLostError(NmtError):
    """This process is well, but another is not."""


@dataclass(frozen=True)
class Cluster:
    device: torch.device
    rank: int = 0
    size: int = 1
    # Always gloo, so that agreeing on small things never waits for a GPU.
    hosts: dist.ProcessGroup | None = None

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def any(self, *values: int) -> list[int]:
        """The largest of each value over all processes: for flags, whether any has it set."""
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.int64)
        dist.all_reduce(shared, dist.ReduceOp.MAX, self.hosts)
        return shared.tolist()

    def sum(self, values: torch.Tensor) -> list[float]:
        total = values.to("cpu", torch.float64, copy=True)
        if self.size > 1:
            dist.all_reduce(total, group=self.hosts)
        return total.tolist()

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.hosts)
        return values

    def from_main(self, work: Callable[[], T], patiently: bool = False) -> T:
        """Rank 0 does `work` while the others wait. All get its result, or its error."""
        if self.size == 1:
            return work()
        group = dist.new_group(backend="gloo", timeout=_SETUP_TIMEOUT) if patiently else self.hosts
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


def device_for(local_rank: int) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if local_rank >= torch.cuda.device_count():
        raise NmtError(
            f"Process {local_rank} of this machine has no GPU: {torch.cuda.device_count()} are "
            "visible. Start one process for each GPU."
        )
    torch.cuda.set_device(local_rank)
    # cuDNN's attention, which recent GPUs prefer, plans anew for each shape, and ours never repeat.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda", local_rank)


@contextlib.contextmanager
def joined(
    rank: int, size: int, local_rank: int, timeout_seconds: float, store_file: str | None = None
) -> Iterator[Cluster]:
    """Meet the other processes: through `store_file`, or else at the address torchrun gives."""
    device = device_for(local_rank)
    timeout = timedelta(seconds=timeout_seconds)
    try:
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=dist.FileStore(store_file, size) if store_file else None,
            rank=rank,
            world_size=size,
            timeout=timeout,
        )
        yield Cluster(device, rank, size, dist.new_group(backend="gloo", timeout=timeout))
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
