"""Load a model for search, with packed, 8-bit or half-precision weights."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.errors import NmtError, suggest
from nmt.model.folder import WEIGHTS, ModelFolder
from nmt.model.layout import pack_sentences
from nmt.model.packing import pack
from nmt.model.transformer import Transformer, aligned_rows
from nmt.model.weights import has_plugins, load_model
from nmt.progress import Reporter
from nmt.runtime.backend_flags import without_cudnn_attention
from nmt.runtime.precision import DTYPES, has_bf16
from nmt.storage.tensors import stored_dtypes

PRECISIONS = (*DTYPES, "int8")
HALF = "half"  # This precision means fp16, or bf16 where fp16 could overflow.
# A trial's activations must stay well below fp16's limit, as real text may give larger ones.
_LARGEST_IN_FP16 = torch.finfo(torch.float16).max / 16


def default_precision(folders: Sequence[ModelFolder], device: torch.device) -> str:
    """Return the stored precision, but `HALF` in place of float32 on a GPU with tensor cores."""
    stored = stored_precision(folders, device)
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return HALF if stored == "float32" and has_tensor_cores else stored


def stored_precision(folders: Sequence[ModelFolder], device: torch.device) -> str:
    """Return the precision that all weights share, or else float32. Only a CPU gets int8."""
    if device.type == "cpu" and all(folder.is_in_int8 for folder in folders):
        return "int8"
    kinds = {kind for folder in folders for kind in stored_dtypes(folder.path / WEIGHTS)}
    return "bf16" if kinds == {"BF16"} else "fp16" if kinds == {"F16"} else "float32"


def load_for_search(
    folder: ModelFolder, device: torch.device, precision: str, reporter: Reporter
) -> Transformer:
    """Load a model for inference only. The result cannot be trained, saved or moved."""
    if precision == HALF:
        return _in_half_precision(folder, device, reporter)
    if precision not in PRECISIONS:
        raise NmtError(f"The precision cannot be {precision!r}. {suggest(precision, PRECISIONS)}")
    if precision == "int8" and device.type != "cpu":
        raise NmtError("`precision=int8` is for CPUs. On a GPU use bf16 or fp16, or `device=cpu`.")

    def place(weight: Tensor) -> Tensor:
        if not weight.is_floating_point():
            return weight
        if precision == "int8" and weight.dtype != torch.float32:
            return weight  # Converting it here would hold all matrices in float32 at once.
        return weight.to(device, DTYPES.get(precision, torch.float32))

    return optimise_for_search(load_model(folder, place), device, precision)


def _in_half_precision(
    folder: ModelFolder, device: torch.device, reporter: Reporter
) -> Transformer:
    """Load the model in fp16, which is eight times as exact as bf16, unless that is unsafe.

    Some models, such as T5, overflow in fp16. They get bf16, or float32 on a GPU without it.
    """
    # Plug-ins get float32, since autocast kept their delicate operations in it during training.
    precision = "float32" if has_plugins(folder, folder.config) else "fp16"
    model = load_for_search(folder, device, precision, reporter)
    if precision == "fp16" and largest_activation(model) >= _LARGEST_IN_FP16:
        del model
        precision = "bf16" if _has_bf16(device) else "float32"
        model = load_for_search(folder, device, precision, reporter)
    reporter.note(f"The model computes in {precision}.")
    return model


def _has_bf16(device: torch.device) -> bool:
    return device.type != "cuda" or has_bf16(device)


@torch.inference_mode()
@without_cudnn_attention()
def largest_activation(model: Transformer) -> float:
    """Find the largest number that any module puts out, on a few random sentence pairs."""
    tokens, random, largest = model.config.tokens, np.random.default_rng(0), []
    lengths = np.minimum([1, 3, 8, 20], model.config.architecture.max_positions - 1)
    source, target = (
        pack_sentences(
            [random.choice(size, n).tolist() for n in lengths], tokens.eos_id, model.device
        )
        for size in (tokens.source_vocab_size, tokens.target_vocab_size)
    )

    def watch(_module: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            largest.append(output.abs().max().float())

    with contextlib.ExitStack() as stack:
        for module in model.modules():
            stack.enter_context(module.register_forward_hook(watch))
        model.logits(model(*source, *target))
    return float(torch.stack(largest).nan_to_num(math.inf).max())


@torch.no_grad()
def optimise_for_search(model: Transformer, device: torch.device, precision: str) -> Transformer:
    model.requires_grad_(False)
    if device.type == "cpu" and precision in ("float32", "int8"):
        pack(model, precision)
    model.to(device, DTYPES.get(precision, torch.float32))
    if device.type != "cpu":
        model.output_layer = AlignedOutput(model)
    return model


class AlignedOutput(nn.Module):
    """This output layer pads its matrix with rows for a GPU's speed, and drops their logits."""

    padded: Tensor
    bias: Tensor | None

    def __init__(self, model: Transformer) -> None:
        super().__init__()
        weight, bias = model.output_weight, model.output_bias
        self.size = len(weight)
        self.register_buffer("padded", aligned_rows(weight))
        self.register_buffer("bias", None if bias is None else aligned_rows(bias))
        weight.data = self.padded[: self.size]  # Sharing memory avoids a second copy of the table.

    def forward(self, states: Tensor, *_weights: Tensor | None) -> Tensor:
        return F.linear(states, self.padded, self.bias)[..., : self.size]

    def new_logits(self, rows: int) -> Tensor:
        return self.padded.new_empty(rows, len(self.padded))

    def write(self, states: Tensor, logits: Tensor) -> None:
        """Write the logits into rows from `new_logits`, whose last columns are padding."""
        if self.bias is None:
            torch.mm(states, self.padded.T, out=logits)
        else:
            torch.addmm(self.bias, states, self.padded.T, out=logits)
