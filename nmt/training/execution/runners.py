"""A runner takes one process's share of an update through the forward and the backward pass.

`autotuning.py` picks a runner when a run starts. `cuda_graph_runner.py` has the one for graphs.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nmt.data.batching import derive_seed
from nmt.training.batches import Batch, GlobalBatch, Route
from nmt.training.criteria import Sums
from nmt.training.distributed.context import DistributedContext
from nmt.training.distributed.gradients import Gradients
from nmt.training.execution.bucket_padding import rounded_up

# A loss function maps (batch, scale, step, mask of real targets) to (scaled loss, sums to log).
LossOf = Callable[[Batch, Tensor, int, Tensor | None], tuple[Tensor, Sums]]


@dataclass
class Runner:
    """The eager runner launches each operator from Python."""

    loss_of: LossOf
    route: Route
    gradients: Gradients
    distributed: DistributedContext
    max_tokens: int
    pads_to_buckets: bool = False  # Half precision on a CPU is slow on each new shape.

    def __call__(self, batch: GlobalBatch, scale: Tensor, step: int, seed: int) -> Sums:
        """Leave `scale` times the gradient of all processes' summed loss in each `.grad`."""
        self.gradients.clear()
        parts, sums = self.micro_batches(batch), Sums()
        for index, part in enumerate(parts):
            self.seed(derive_seed(seed, step, self.distributed.rank, index))
            add_to(sums, self.run_pass(part, scale, step, is_last=part is parts[-1]))
        self.gradients.finish()
        return sums

    def micro_batches(self, batch: GlobalBatch, fewest: int = 1) -> list[GlobalBatch]:
        is_padded = self.route.attention.is_padded
        return batch.micro_batches(self.distributed, self.max_tokens, is_padded, fewest)

    def run_pass(self, part: GlobalBatch, scale: Tensor, step: int, is_last: bool = False) -> Sums:
        """Add a micro-batch's gradients. With `is_last`, sum them over ranks as they complete."""
        if self.pads_to_buckets:
            batch, is_real = rounded_up(part, self.route.attention.is_padded)
        else:
            batch, is_real = part.on(self.distributed.device), None
        loss, sums = self.loss_of(batch.along(self.route), scale, step, is_real)
        with self.gradients.watched(self.gradients.send) if is_last else contextlib.nullcontext():
            loss.backward()
        return sums

    def smaller(self, max_tokens: int) -> "Runner":
        """Return the runner to go on with after memory has run out."""
        return replace(self, max_tokens=max_tokens)

    def seed(self, seed: int) -> None:
        # `torch.manual_seed` is avoided, since it would also seed every other kind of device.
        if self.distributed.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)


def add_to(sums: Sums, more: Sums) -> None:
    for name, value in more.items():
        sums[name] = sums[name] + value if name in sums else value
