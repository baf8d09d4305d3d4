"""`nmt` with a fault built into its loss: FAULT="KIND RANK FIRST_STEP LAST_STEP".

Worker processes import this module too, so the fault reaches them.
"""

import os

import torch

from nmt.training.gradients import GradientComputer
from nmt_cli.main import main


def with_fault(kind, rank, first_step, last_step):
    """A replacement for `GradientComputer._accumulate`. The trial before step 1 is step 0."""
    accumulate = GradientComputer._accumulate

    def faulty(self, batches, scale, step):
        if self.cluster.rank == rank and first_step <= step <= last_step:
            if kind == "nan":
                scale = scale * torch.nan
            elif any(batch.target_layout.mask.numel() > 150 for batch in batches):
                torch.empty(1 << 60, dtype=torch.uint8)  # The allocator's own error.
        return accumulate(self, batches, scale, step)

    return faulty


if fault := os.environ.get("FAULT"):
    kind, *numbers = fault.split()
    GradientComputer._accumulate = with_fault(kind, *map(int, numbers))

if __name__ == "__main__":
    main()
