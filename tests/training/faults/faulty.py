"""A fault for the trainer: FAULT="KIND RANK FIRST_STEP LAST_STEP".

This folder is given as --user-dir, so that every worker process imports it too.
"""

import os

import torch

from nmt.training.update import Updater


def with_fault(kind, rank, first_step, last_step):
    """A replacement for `Updater._accumulate`. The trial before step 1 is step 0."""
    accumulate = Updater._accumulate

    def faulty(self, batches, scale, step):
        if self.distributed.rank == rank and first_step <= step <= last_step:
            if kind == "nan":
                scale = scale * torch.nan
            elif any(batch.on(self.device).target_layout.mask.numel() > 150 for batch in batches):
                torch.empty(1 << 60, dtype=torch.uint8)  # The allocator's own error.
        return accumulate(self, batches, scale, step)

    return faulty


if fault := os.environ.get("FAULT"):
    kind, *numbers = fault.split()
    Updater._accumulate = with_fault(kind, *map(int, numbers))
