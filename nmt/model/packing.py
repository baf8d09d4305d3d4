"""Give a model's matrices the form that the CPU's kernels read, in float32 or in int8.

Each packed matrix takes the place of the plain one. The model's own layers go on working, through
`PackedLinear`, for all that is not search: scores of given text, alignments and plug-in parts.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nmt.kernels.cpu.packed_linear import PackedMatrices
from nmt.kernels.cpu.running import linear
from nmt.model.transformer import Transformer
from nmt.runtime.allocator import release_freed_memory

# Where Python calls each product, a matrix with fewer weights gains less than the call costs.
SMALLEST_FOR_PLUGINS = {"float32": 1 << 18, "int8": 1 << 14}
_OUTLIER = 2  # An input's balance must be this many times the usual one to be changed.


class PackedLinear(nn.Module):
    """This layer replaces an `nn.Linear` or the output layer, and ignores weights passed to it."""

    def __init__(
        self,
        matrices: PackedMatrices,
        weight: Tensor,
        bias: Tensor | None,
        factors: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.matrices, self.matrix, self.bias = matrices, matrices.add(weight, bias, factors), bias

    def forward(self, x: Tensor, *_weights: Tensor | None) -> Tensor:
        rows = x.reshape(-1, self.in_features)
        result = linear(self.matrices.values, self.matrix, self.out_features, rows)
        return result.view(*x.shape[:-1], self.out_features)

    def rows(self, numbers: Tensor) -> Tensor:
        return self.matrices.rows(self.matrix, numbers)


class PackedEmbeddings(dict[str, PackedLinear]):
    """These packed embedding tables, keyed by name, replace `Transformer.embed`."""

    @classmethod
    def of(cls, model: Transformer, matrices: PackedMatrices) -> "PackedEmbeddings":
        """Pack the model's tables. The one that is also the output layer gets that layer's bias."""
        return cls(
            (name, _packed_output(model, matrices))
            if table is model.output_weight
            else (name, PackedLinear(matrices, table, None))
            for name, table in model.embeddings.items()
        )

    def __call__(self, ids: Tensor, table: str) -> Tensor:
        return self[table].rows(ids)


def _packed_output(model: Transformer, matrices: PackedMatrices) -> PackedLinear:
    """Pack the output layer. In int8, shrink its largest inputs, as SmoothQuant does.

    A few inputs of T5's are a hundred times as large as the rest, which would leave those only one
    or two levels. They show by a high gain in the last norm and by small weights.
    """
    weight, factors = model.output_weight, None
    if matrices.is_int8:
        gains = getattr(model.decoder.final_norm, "weight", weight.new_ones(()))
        sizes = torch.linalg.vector_norm(weight, dim=0).float().clamp_min(1e-8)
        balance = (gains.float().abs().clamp_min(1e-8) / sizes).sqrt()
        usual = balance.median()
        factors = torch.where(balance > _OUTLIER * usual, usual / balance, 1.0)
    return PackedLinear(matrices, weight, model.output_bias, factors)


def is_exactly(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Return whether `module` is a plain `kind`. A subclass or a hook could compute anything."""
    return type(module) is kind and not has_hooks(module)


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def room_for(model: Transformer, is_int8: bool) -> PackedMatrices:
    """Allocate room for all of the model's matrices. Room that is never written takes no memory."""
    return PackedMatrices((each.shape for each in model.parameters() if each.dim() == 2), is_int8)


@torch.no_grad()
def pack(model: Transformer, precision: str) -> None:
    """Pack the matrices in place. A model with plug-ins keeps the plain ones for them to read."""
    has_plugins = model.has_plugins
    smallest = SMALLEST_FOR_PLUGINS[precision] if has_plugins else 0
    matrices = room_for(model, precision == "int8")
    packed: dict[int, PackedLinear] = {}  # A plug-in may use one layer in several places.
    for parent in [module for module in model.modules() if module._modules]:
        for name in list(parent._modules):
            child = getattr(parent, name)
            if is_exactly(child, nn.Linear) and child.weight.numel() >= smallest:
                key = id(child.weight) if has_plugins else len(packed)
                if key not in packed or packed[key].bias is not child.bias:
                    packed[key] = PackedLinear(matrices, child.weight, child.bias)
                parent.register_module(name, packed[key])
                if has_plugins:
                    packed[key].weight = child.weight
        release_freed_memory()

    if not has_plugins:
        anything: Any = model
        anything.embed = embeddings = PackedEmbeddings.of(model, matrices)
        model.output_layer = embeddings[model.table_names.output]
        for table in model.embeddings.values():
            table.data = table.new_empty(0, table.size(1))
    elif model.output_weight.numel() >= smallest:
        model.output_layer = _packed_output(model, matrices)
    release_freed_memory()
