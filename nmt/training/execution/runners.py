"""A runner takes one process's share of an update through the forward and the backward pass.

`autotuning.py` picks a runner when a run starts. `cuda_graph_runner.py` has the one for graphs.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from nmt.data.batching import derive_seed
from nmt.training.batches import Batch, GlobalBatch, Route
from nmt.training.criteria import Pass
from nmt.training.distributed.context import DistributedContext
from nmt.training.distributed.gradients import Gradients
from nmt.training.execution.bucket_padding import rounded_up
from nmt.training.loss_terms import LossTerms, Sums, with_terms

# A loss function takes a batch, the scale, the step and any mask of real targets.
LossOf = Callable[[Batch, Tensor, int, Tensor | None], Pass]


@dataclass
class Runner:
    """The eager runner launches each operator from Python."""

    loss_of: LossOf
    route: Route
    gradients: Gradients
    distributed: DistributedContext
    max_tokens: int
    pads_to_buckets: bool = False  # Half precision on a CPU is slow on each new shape.
    terms: LossTerms = field(default_factory=LossTerms)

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
        filled = rounded_up(part, self.route.attention.is_padded) if self.pads_to_buckets else None
        loss, sums = self.forward(part.on(self.distributed.device), scale, step, filled)
        with self.gradients.watched(self.gradients.send) if is_last else contextlib.nullcontext():
            loss.backward()
        return sums

    def forward(
        self,
        batch: Batch,
        scale: Tensor,
        step: int,
        filled: tuple[Batch, Tensor | None] | None = None,
    ) -> tuple[Tensor, Sums]:
        """Return the scaled loss with all its terms, and the sums to log.

        `filled` is the batch with filler and its mask of real targets, which only the model gets.
        """
        for_model, is_real = filled or (batch, None)
        loss, sums, output = self.loss_of(for_model.along(self.route), scale, step, is_real)
        return with_terms(loss, sums, self.terms(output, batch) if output else {}, scale)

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
