"""Apply dropout without storing a mask: a seed and an element's index decide whether it is kept."""

from typing import NamedTuple

import numpy as np
import torch

from nmt.kernels.cpu.vectors import Vector, is_drawn
from nmt.kernels.jit import kernel


class Mask(NamedTuple):
    seed: int
    chance: float  # An element is kept with this chance.


def draw_mask(rate: float) -> Mask:
    """Draw a mask's seed from PyTorch's generator, so that a repeated pass gets the same mask."""
    if not rate:
        return Mask(0, 1.0)
    return Mask(int(torch.empty((), dtype=torch.int64, device="cpu").random_()), 1.0 - rate)


@kernel
def dropped(x: Vector, mask: Mask, first: int) -> Vector:
    """Apply dropout to a vector. `first` is the index of the element in its first lane."""
    if mask.chance == 1:
        return x
    chance = np.float32(mask.chance)
    return x * is_drawn(mask.seed, first, chance) * (np.float32(1) / chance)
