"""Choose the type of mixed precision for a device, and scale the loss in fp16."""

import contextlib
import re
from collections.abc import Collection
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from nmt.errors import NmtError

FIRST_SCALE = 2.0**15
MAX_SCALE = 2.0**24
GROWTH_INTERVAL = 1000


def pick_precision(wanted: str, device: torch.device, bf16_pays_on_cpu: bool = False) -> str:
    if wanted == "fastest":
        wanted = "bf16" if device.type == "cpu" and bf16_pays_on_cpu else "auto"
    if device.type != "cuda":
        return "float32" if wanted == "auto" else wanted
    if wanted == "bf16" and not has_bf16(device):
        raise NmtError(
            f"{torch.cuda.get_device_name(device)} lacks bf16: use train.precision=fp16."
        )
    if wanted == "auto":
        return "bf16" if has_bf16(device) else "fp16"
    return wanted


def common_precision(picked: Collection[str]) -> str:
    """Return the precision that all processes can train in, given each one's pick for its device.

    They must agree, since only fp16 scales its gradients, and all gradients are summed.
    """
    return next(each for each in ("float32", "fp16", "bf16") if each in picked)


def cpu_has_bf16() -> bool:
    """Return whether the CPU computes in bf16 natively. Emulated bf16 is far slower than float32.

    The answer is False with an older PyTorch, which cannot report the CPU's capabilities.
    """
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(
        capabilities.get("avx512_bf16")
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # ONEDNN_MAX_CPU_ISA may forbid it.
    )


class LossScaler:
    """A scaler adjusts the loss scale in fp16, and counts the skipped updates at any precision.

    The scale and the counts stay on the device.
    """

    def __init__(self, scaling: bool, device: torch.device) -> None:
        self.scaling = scaling
        # This many skipped updates in a row are no sign of divergence: one batch may be bad, and
        # fp16 needs a few to find its scale.
        self.harmless_streak = 4 if scaling else 1
        self.scale = torch.tensor(FIRST_SCALE if scaling else 1.0, device=device)
        # This counts the updates since the scale changed.
        self.since_change = torch.tensor(0, device=device)
        self.skipped = torch.tensor(0, device=device)
        self.streak = torch.tensor(0, device=device)  # This counts the latest skips in a row.
        self.longest_streak = torch.tensor(0, device=device)

    def record(self, finite: Tensor) -> None:
        self.skipped += ~finite
        self.streak.add_(1).mul_(~finite)
        self.longest_streak.clamp_(min=self.streak)
        if self.scaling:
            grow = self.since_change.add_(1).mul_(finite) >= GROWTH_INTERVAL
            self.since_change.mul_(~grow)
            self.scale.mul_(torch.where(finite, 1.0 + grow, 0.5)).clamp_(max=MAX_SCALE)

    def state(self) -> dict[str, Tensor]:
        """Return the scaler's state, under the names that it has in checkpoints."""
        state = {"guard.skipped": self.skipped, "guard.streak": self.streak}
        if self.scaling:
            state |= {"guard.scale": self.scale, "guard.since_change": self.since_change}
        return state


DTYPES = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def has_bf16(gpu: torch.device) -> bool:
    """Return whether a GPU computes in bf16 without emulating it."""
    card = torch.cuda.get_device_properties(gpu)
    if not torch.version.hip:
        return card.major >= 8
    # PyTorch claims bf16 for all of AMD's cards, but those before the MI100 and RDNA 3 lack it.
    return not re.match(r"gfx(8\w\w|90[02469c]|10\w\w)\b", card.gcnArchName)


def mixed_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return (
        contextlib.nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)
    )
