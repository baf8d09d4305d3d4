"""Connect the processes that train one model together, and let them exchange values."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from nmt.errors import NmtError, explain_os_error, first_line
from nmt.runtime.backend_flags import without_cudnn_attention
from nmt.runtime.devices import count_gpus, with_kernels
from nmt.training.distributed import nccl
from nmt.training.distributed.launchers import meeting_address

# Set-up gets a long timeout, since preparing a large corpus takes hours. A process that dies
# meanwhile is noticed at once anyway.
_SETUP_TIMEOUT = timedelta(days=2)
T = TypeVar("T")


class PeerLostError(NmtError):
    """Another process failed, and this one only noticed."""


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    size: int = 1
    # This group always uses gloo, so that exchanging small values never waits for a GPU.
    hosts: dist.ProcessGroup | None = None
    shares_a_gpu: bool = False  # This is true in all processes if any two of them share one.
    nccl_failed: threading.Event | None = None  # See `nccl.watched`.

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def check_nccl(self) -> None:
        """Raise if NCCL failed. Each exchange calls this, so no wrong sum is logged or saved."""
        if self.nccl_failed and self.nccl_failed.is_set():
            raise PeerLostError("an operation of NCCL's timed out or failed")

    def all_reduce_max(self, *values: int) -> list[int]:
        """Return each value's maximum over all processes. A flag is set if any process set it."""
        self.check_nccl()
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.int64)
        dist.all_reduce(shared, dist.ReduceOp.MAX, self.hosts)
        return shared.tolist()

    def all_reduce_sums(self, sums: Mapping[str, torch.Tensor]) -> dict[str, float]:
        """Return each name's sum over the processes that have it."""
        totals: dict[str, float] = {}
        for own in self.gather({name: float(value) for name, value in sums.items()}):
            totals |= {name: totals.get(name, 0.0) + value for name, value in own.items()}
        return totals

    def gather(self, value: T) -> list[T]:
        """Return every process's value, in the order of the ranks."""
        self.check_nccl()
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.hosts)
        return values

    def from_rank(self, rank: int, value: T) -> T:
        """Return in every process the value that the process `rank` gives."""
        self.check_nccl()
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, src=rank, group=self.hosts)
        return values[0]

    def everywhere(self, work: Callable[[], T]) -> T:
        """Do the work in each process, and raise an error in all if it fails in any."""
        try:
            result = work()
        except Exception as error:
            self.gather(first_line(error))
            raise
        if failure := next(filter(None, self.gather("")), None):
            raise PeerLostError(f"it failed in another process: {failure}")
        return result

    def from_main(self, work: Callable[[], T], is_slow: bool = False) -> T:
        """Rank 0 does `work` while the others wait. All get its result, or its error."""
        self.check_nccl()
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


@contextlib.contextmanager
def using_device(local_rank: int) -> Iterator[torch.device]:
    if not (gpus := count_gpus()):
        yield torch.device("cpu")
        return
    # A launcher may show each process only the GPU that is meant for it.
    index = local_rank if gpus > 1 else 0
    if index >= gpus:
        raise NmtError(
            f"Process {local_rank} of this machine has no GPU: {gpus} are visible. Start one "
            "process for each GPU."
        )
    device = with_kernels(torch.device("cuda", index))
    with torch.cuda.device(device), without_cudnn_attention():
        yield device


@contextlib.contextmanager
def joined(
    rank: int,
    size: int,
    device: torch.device,
    timeout_seconds: float,
    store: dist.Store | None = None,
) -> Iterator[DistributedContext]:
    """Meet the other processes: through `store`, or else at the address that a launcher gives.

    The default group, which sums the gradients, uses NCCL if each process has a GPU to itself.
    """
    timeout, has_met, is_connected = timedelta(seconds=timeout_seconds), False, False
    nccl_failed = threading.Event()
    try:
        if store is None:
            store = _launchers_store(rank, size, timeout)
        store.set_timeout(timeout)
        store.set(f"card/{rank}", nccl.card_of(device))
        cards = [store.get(f"card/{each}").decode() for each in range(size)]
        shares_a_gpu = "cpu" not in cards and len(set(cards)) < size  # NCCL cannot share a GPU.
        uses_nccl = "cpu" not in cards and not shares_a_gpu
        dist.init_process_group(
            "nccl" if uses_nccl else "gloo",
            store=store,
            rank=rank,
            world_size=size,
            timeout=timeout,
        )
        hosts, has_met = dist.new_group(backend="gloo", timeout=timeout), True
        if "cpu" in cards and len(set(cards)) > 1:
            raise NmtError(
                f"Rank {cards.index('cpu')} has no GPU that it can use, but others have one. Check "
                "its machine's driver and CUDA_VISIBLE_DEVICES."
            )
        with contextlib.ExitStack() as stack:
            if uses_nccl:
                stack.enter_context(nccl.watched(nccl.default_backend(device), nccl_failed))
                nccl.connect(device)
            context = DistributedContext(device, rank, size, hosts, shares_a_gpu, nccl_failed)
            context.check_nccl()
            is_connected = True
            yield context
        # A failure skips this call, since it could wait for a process that will never answer.
        dist.destroy_process_group()
    except (RuntimeError, NmtError) as error:
        cause = "" if isinstance(error, NmtError) else str(error)
        if nccl_failed.is_set():  # Any other error is then only a result of the wrong sums.
            cause = "An operation of NCCL's timed out or failed."
        elif not isinstance(error, dist.DistError) and not re.search("(?i)gloo|nccl", cause):
            raise
        if has_met and (remedy := nccl.set_up_fault(cause, is_connected)):
            raise NmtError(f"Rank {rank}: {remedy}\n{cause}".strip()) from None
        if not has_met:
            raise PeerLostError(
                f"Rank {rank} could not reach the other processes. Check that all have started. "
                "If a machine's name resolves to its loopback address, or to nothing, name the "
                f"interface that they share, as in GLOO_SOCKET_IFNAME=eth0.\n{cause}".strip()
            ) from None
        raise PeerLostError(
            f"Rank {rank} lost the other processes: one died, or kept silent for "
            f"train.timeout_seconds ({timeout_seconds:g}). Its own output has the cause. Run the "
            f"same command again to continue from the last checkpoint.\n{cause}".strip()
        ) from None


def _launchers_store(rank: int, size: int, timeout: timedelta) -> dist.Store:
    meeting_address()  # This refuses a missing port in plain words, which PyTorch would not.
    store, _, _ = next(dist.rendezvous("env://", rank, size, timeout=timeout))
    return dist.PrefixStore("nmt", store)  # The launcher may keep its own keys there.
