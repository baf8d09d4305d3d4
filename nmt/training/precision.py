"""Mixed precision: its type, its loss scale, and the attention kernel that it allows."""

import numpy as np
import torch
from torch import Tensor

from nmt.config.settings import Architecture, TrainConfig
from nmt.errors import NmtError
from nmt.model.attention_backends import FusedAttention, KeysValues, VariableLengthAttention
from nmt.model.layout import Layout
from nmt.model.transformer import Transformer
from nmt.progress import Reporter
from nmt.registry import plugins_in

FIRST_SCALE = 2.0**15
MAX_SCALE = 2.0**24
GROWTH_INTERVAL = 1000


def pick_precision(wanted: str, device: torch.device) -> str:
    if device.type != "cuda":
        return "float32" if wanted == "auto" else wanted
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if wanted == "bf16" and not has_bf16:
        raise NmtError(
            f"{torch.cuda.get_device_name(device)} lacks bf16: use train.precision=fp16."
        )
    if wanted == "auto":
        return "bf16" if has_bf16 else "fp16"
    return wanted


class LossScaler:
    """For fp16 it adjusts the loss scale, and at any precision it counts the skipped updates.

    All of that stays on the device.
    """

    def __init__(self, scaling: bool, device: torch.device) -> None:
        self.scaling = scaling
        # So many skipped updates in a row are no sign of divergence: one batch may be bad, and
        # fp16 needs a few to find its scale.
        self.harmless_streak = 4 if scaling else 1
        self.scale = torch.tensor(FIRST_SCALE if scaling else 1.0, device=device)
        self.since_change = torch.tensor(0, device=device)  # Updates since the scale changed.
        self.skipped = torch.tensor(0, device=device)
        self.streak = torch.tensor(0, device=device)  # Updates skipped in a row, up to now.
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
        """Under the names that checkpoints have for it."""
        state = {"guard.skipped": self.skipped, "guard.streak": self.streak}
        if self.scaling:
            state |= {"guard.scale": self.scale, "guard.since_change": self.since_change}
        return state


def pick_attention(
    model: Transformer, config: TrainConfig, dtype: torch.dtype, reporter: Reporter
) -> FusedAttention:
    """The variable-length kernel where it is wanted, is there, and agrees with the padded one."""
    shape = model.config.architecture
    wanted = config.unpadded_attention and not config.compile and not shape.attention_dropout
    # A plug-in layer may rely on `Layout.pad` to put each sentence into a row of its own.
    if not wanted or model.device.type != "cuda" or plugins_in(shape):
        return FusedAttention()
    try:
        from torch.nn.attention.varlen import varlen_attn

        backend = VariableLengthAttention(varlen_attn)
        is_sound = attention_error(backend, shape, model.device, dtype) < attention_tolerance(dtype)
    except (ImportError, RuntimeError, TypeError, ValueError):
        is_sound = False
    reporter.note(f"Attention is {'variable-length' if is_sound else 'padded'}.")
    return backend if is_sound else FusedAttention()


def attention_tolerance(dtype: torch.dtype) -> float:
    """The relative error that rounding to `dtype` explains."""
    return 2 * torch.finfo(dtype).eps + 1e-6


def attention_error(
    backend: FusedAttention, shape: Architecture, device: torch.device, dtype: torch.dtype
) -> float:
    """The largest relative error of outputs and gradients, against padded attention in float32."""
    random = torch.Generator().manual_seed(0)
    source, target = (Layout.of(np.array(n), device) for n in ([2, 7, 3], [5, 1, 6]))
    widths = (shape.key_width, shape.key_width, shape.value_width, shape.value_width)
    *inputs, upstream = (
        torch.randn(12, shape.heads * width, generator=random).to(device, dtype) for width in widths
    )

    def results(backend: FusedAttention, dtype: torch.dtype, causal: bool) -> list[Tensor]:
        query_side, key_side = (
            each.with_backend(backend) for each in (target, target if causal else source)
        )
        flat = [each.to(dtype).detach().requires_grad_() for each in inputs]
        queries, keys, values = (
            layout.pad(each).unflatten(2, (shape.heads, -1)).transpose(1, 2)
            for layout, each in zip((query_side, key_side, key_side), flat, strict=True)
        )
        seen = KeysValues(keys, values, None if causal else key_side.mask)
        heads = backend.attend(torch.nn.Identity(), queries, query_side.mask, seen, 0.0)
        output = query_side.unpad(heads.transpose(1, 2))
        return [output.detach(), *torch.autograd.grad(output, flat, upstream.to(dtype))]

    errors = [
        (found.float() - exact).norm() / exact.norm()
        for causal in (False, True)
        for found, exact in zip(
            results(backend, dtype, causal),
            results(FusedAttention(), torch.float32, causal),
            strict=True,
        )
    ]
    return float(torch.stack(errors).max())
