"""This plug-in criterion is cross-entropy, but it fails in one process during some steps."""

from typing import Literal

import torch
import torch.distributed as dist

import nmt
from nmt.parts import cross_entropy


def run_out_of_memory(*_):
    torch.empty(1 << 60, dtype=torch.uint8)  # This raises the allocator's own error.


@nmt.register("criterion", "faulty")
def faulty(
    logits,
    target,
    forward,
    kind: Literal["sound", "not_finite", "memory", "backward"] = "sound",
    rank: int = 0,
    first: int = 1,
    last: int = 1,
):
    loss, sums = cross_entropy(logits, target, forward)
    if (dist.get_rank() if dist.is_initialized() else 0) == rank and first <= forward.step <= last:
        if kind == "not_finite":
            return loss * torch.nan, sums
        if kind == "memory" and forward.batch.target_layout.mask.numel() > 150:
            run_out_of_memory()
        if kind == "backward":  # The decoder's gradients are complete by then.
            next(forward.model.encoder.parameters()).register_hook(run_out_of_memory)
    return loss, sums
