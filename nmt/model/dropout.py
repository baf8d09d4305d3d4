"""Dropout that is cheap on CPU, where drawing one random number an element dominates."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LEVELS = 1 << 16


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if x.device.type != "cpu" or torch.compiler.is_compiling():
            return F.dropout(x, self.rate)
        # One 64-bit draw gives four 16-bit numbers, so the rate is exact to 1 part in 65,536.
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(1 << 63), None)
        levels = draws.view(torch.int16)[: x.numel()].view(x.shape)
        dropped = min(round(self.rate * _LEVELS), _LEVELS - 1)
        kept = torch.ge(levels, dropped - _LEVELS // 2, out=torch.empty_like(x))
        return x * kept.mul_(_LEVELS / (_LEVELS - dropped))
