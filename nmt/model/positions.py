"""Positional encodings (section 3.5)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.config import Architecture


def sinusoids(rows: int, d_model: int, kind: str) -> Tensor:
    """[rows, d_model]. The paper's table is sin(pos / 10000^(2i/d)) at 2i, and cos at 2i + 1."""
    half = d_model // 2
    i = torch.arange(half, dtype=torch.float64, device="cpu")
    frequencies = 10000.0 ** (-i / (half - 1 if kind == "halves_inclusive" else half))
    angles = torch.arange(rows, dtype=torch.float64, device="cpu")[:, None] * frequencies
    interleaved = kind == "sinusoidal"
    return torch.stack([angles.sin(), angles.cos()], dim=2 if interleaved else 1).flatten(1).float()


class Positions(nn.Module):
    table: Tensor  # [position_offset + max_positions, d_model]

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.offset = config.position_offset
        rows = config.position_offset + config.max_positions
        if config.positions == "learned":
            self.table = nn.Parameter(torch.empty(rows, config.d_model))
        else:
            table = sinusoids(rows, config.d_model, config.positions)
            self.register_buffer("table", table, persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        return F.embedding(positions, self.table[self.offset :])
