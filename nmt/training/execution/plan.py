"""Define the ways in which a training pass can run, and the plan that selects among them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from nmt.errors import NmtError
from nmt.model.attention_backends import KeysValues, efficient_attention, flash_attention
from nmt.model.layout import Layout, RunLayer, call_layer
from nmt.training.criteria import ModelWithLoss

PADDED, NUMBA = "padded", "numba"


class Plan(NamedTuple):
    """A plan says how a pass runs. All give the same gradients, but for rounding and dropout."""

    attention: str = PADDED  # It may also be `NUMBA` or a key of `ATTENTION_KERNELS`.
    cuda_graph: bool = False
    triton_loss: bool = False
    one_source_product: bool = False
    compiled: bool = False
    cpu_kernels: bool = False  # These run dropout, residuals, norms and maybe matrix products.

    def __str__(self) -> str:
        extras = {
            "a CUDA graph": self.cuda_graph,
            "the loss in Triton": self.triton_loss,
            "one product for the source": self.one_source_product,
            "compilation": self.compiled,
            "the CPU's kernels": self.cpu_kernels,
        }
        return ", ".join([f"{self.attention} attention", *filter(extras.get, extras)])


def _triton_attention() -> Callable[..., Tensor]:
    from nmt.kernels.cuda.attention import short_attention

    return short_attention


# Each function gives a variable-length kernel.
ATTENTION_KERNELS: dict[str, Callable[[], Callable[..., Tensor]]] = {
    "flash": lambda: flash_attention,
    "efficient": lambda: efficient_attention,
    "triton": _triton_attention,
}


def recomputed(run_layer: RunLayer = call_layer) -> RunLayer:
    """Keep only a layer's input, and rerun the layer for the backward pass, with the same masks."""
    return lambda *arguments: checkpoint(run_layer, *arguments, use_reentrant=False)


def compiled_layers(dynamic: bool = True, backend: Any = "inductor") -> RunLayer:
    """Compile layer by layer, so that each layer's gradients come as soon as it is done.

    The layers of a stack share one graph. Unless `dynamic` is false, that graph serves all shapes.
    """
    from torch.fx.experimental import _config

    compiled = torch.compile(call_layer, dynamic=dynamic, backend=backend)

    def run(layer: nn.Module, *arguments: Any) -> Tensor:
        # Duck shaping is off, or the compiler would assume that sizes that start equal stay equal.
        with _config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            return compiled(layer, *arguments)

    return run


def compiled_whole(model_with_loss: ModelWithLoss, backend: Any = "inductor") -> Callable[..., Any]:
    """Compile the pass from the embeddings to the loss as one graph, for one shape."""
    return torch.compile(model_with_loss.forward, dynamic=False, fullgraph=True, backend=backend)


def project_at_once(layers: Iterable[Any], encoded: Tensor, layout: Layout) -> list[KeysValues]:
    """Do what `project_each` does for standard layers, in one matrix product."""
    attentions = [layer.cross_attention for layer in layers]
    weights = [each.key_value.weight for each in attentions]
    biases = [each.key_value.bias for each in attentions]
    whole = F.linear(encoded, torch.cat(weights), None if biases[0] is None else torch.cat(biases))
    mask, projected = layout.backend.mask_of(layout), []
    for attention, part in zip(attentions, whole.chunk(len(attentions), dim=1), strict=True):
        keys, values = attention.split_heads(part, layout, *attention.widths)
        projected.append(KeysValues(keys, values, mask))
    return projected


def has_fp8(gpu: torch.device) -> bool:
    return torch.cuda.get_device_capability(gpu) >= (8, 9)


def in_fp8(model_with_loss: ModelWithLoss) -> ModelWithLoss:
    """Return a copy that shares all weights, and whose linear layers multiply in fp8.

    A CPU only emulates the rounding.
    """
    try:
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    except ImportError:
        raise NmtError("train.fp8 needs torchao: pip install torchao") from None
    device = model_with_loss.model.device
    if device.type == "cuda" and not has_fp8(device):
        raise NmtError(f"{torch.cuda.get_device_name(device)} lacks fp8. Leave train.fp8 out.")
    twin = model_with_loss.twin()

    def suits(module: nn.Module, _name: str) -> bool:
        return type(module) is nn.Linear and not any(size % 16 for size in module.weight.shape)

    if not any(suits(module, "") for module in twin.modules()):
        raise NmtError(
            "train.fp8 needs widths that are multiples of 16, and cannot go with `lora`."
        )
    config = Float8LinearConfig(pad_inner_dim=True, emulate=device.type != "cuda")
    return convert_to_float8_training(twin, module_filter_fn=suits, config=config)
