"""How a batch's tokens are arranged.

The model keeps tokens in one flat [tokens, d] matrix, so its linear layers do no work on
padding. Only attention needs sentences in rows, and a `Layout` converts to and from them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nmt.data.tokens import Ints, positions_within


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without making the host wait for the device."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


@dataclass(frozen=True)
class Layout:
    positions: Tensor  # [tokens]: each token's place in its sentence.
    slots: Tensor | None  # [tokens]: its place in the flattened rows. None: all rows are full.
    mask: Tensor  # [rows, 1, 1, width]: True where there is a token.

    @classmethod
    def of(cls, lengths: Ints, device: torch.device) -> Self:
        width = int(lengths.max())
        mask = np.arange(width) < lengths[:, None]
        arrays = positions_within(lengths), np.flatnonzero(mask), mask[:, None, None, :]
        return cls(*(to_device(array, device) for array in arrays))

    @classmethod
    def side_by_side(cls, rows: int, width: int, position: int, device: torch.device) -> Self:
        """One step of search: each row holds a sentence's beams, all at the same position."""
        positions = torch.full((rows * width,), position, device=device)
        return cls(positions, None, torch.ones(rows, 1, 1, width, dtype=torch.bool, device=device))

    def pad(self, flat: Tensor) -> Tensor:
        """[tokens, d] -> [rows, width, d]"""
        rows, _, _, width = self.mask.shape
        if self.slots is not None:
            flat = flat.new_zeros(rows * width, flat.size(1)).index_copy_(0, self.slots, flat)
        return flat.view(rows, width, -1)

    def unpad(self, padded: Tensor) -> Tensor:
        """[rows, width, d] -> [tokens, d]"""
        flat = padded.flatten(0, 1)
        return flat if self.slots is None else flat.index_select(0, self.slots)


def pack(ids: Ints, lengths: Ints, device: torch.device) -> tuple[Tensor, Layout]:
    """Sentences that lie end to end in `ids`, as the model takes them."""
    return to_device(ids, device), Layout.of(lengths, device)
