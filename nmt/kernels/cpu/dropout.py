"""Dropout's masks. One seed and an element's number decide its fate, so no mask is stored."""

from typing import NamedTuple

import numpy as np
import torch

from nmt.kernels.cpu.vectors import Vector, is_drawn
from nmt.kernels.jit import kernel


class Mask(NamedTuple):
    seed: int
    chance: float  # An element is kept with this chance.


def draw_mask(rate: float) -> Mask:
    """The seed comes from PyTorch's generator, so a pass that is repeated gets the same mask."""
    if not rate:
        return Mask(0, 1.0)
    return Mask(int(torch.empty((), dtype=torch.int64, device="cpu").random_()), 1.0 - rate)


@kernel
def dropped(x: Vector, mask: Mask, first: int) -> Vector:
    """`first` is the number of the element in the first lane."""
    if mask.chance == 1:
        return x
    chance = np.float32(mask.chance)
    return x * is_drawn(mask.seed, first, chance) * (np.float32(1) / chance)
