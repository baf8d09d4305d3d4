"""A fault for the trainer: FAULT="KIND RANK FIRST_STEP LAST_STEP".

This folder is given as --user-dir, so that every worker process imports it too.
"""

import os

import torch

from nmt.training.execution.runners import Runner


def with_fault(kind, rank, first_step, last_step):
    """A replacement for `Runner.run_pass`. Memory runs out early in a pass, or late in it."""
    run_pass = Runner.run_pass

    def faulty(self, part, scale, step, is_last=False):
        if self.distributed.rank == rank and first_step <= step <= last_step:
            if kind == "nan":
                scale = scale * torch.nan
            elif part.on(self.distributed.device).target_layout.mask.numel() > 150:
                self.gradients.send(int(kind == "late"))
                torch.empty(1 << 60, dtype=torch.uint8)  # The allocator's own error.
        return run_pass(self, part, scale, step, is_last)

    return faulty


if fault := os.environ.get("FAULT"):
    kind, *numbers = fault.split()
    Runner.run_pass = with_fault(kind, *map(int, numbers))
