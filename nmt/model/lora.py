"""LoRA (Hu et al., 2022) freezes a model and trains a low-rank change to each of its matrices."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.model.config import ModelConfig
from nmt.model.layout import Layout
from nmt.model.transformer import EditEmbeddings, Transformer

# The change is ALPHA / rank * up @ down. With a fixed alpha, one rate suits all ranks.
ALPHA = 32


class LoraLinear(nn.Module):
    """This layer replaces an `nn.Linear`, and gives the same results until `up` is trained."""

    def __init__(self, linear: nn.Linear, rank: int, random: torch.Generator) -> None:
        super().__init__()
        self.weight, self.bias, self.scale = linear.weight, linear.bias, ALPHA / rank
        outputs, inputs = linear.weight.shape
        down = (2 * torch.rand(rank, inputs, generator=random) - 1) * inputs**-0.5
        self.down = nn.Parameter(down.to(linear.weight.device))
        self.up = nn.Parameter(linear.weight.new_zeros(outputs, rank, dtype=down.dtype))

    def forward(self, x: Tensor) -> Tensor:
        change = F.linear(F.linear(x, self.down) * self.scale, self.up)
        return F.linear(x, self.weight, self.bias) + change


class AdaptedTransformer(Transformer):
    """This Transformer trains only its adapters and the embedding rows of newly added pieces.

    Those rows are float32 parameters of their own, so no gradient of a whole table's size is ever
    made. A float32 table shares its memory with them. The frozen matrices may instead be in half
    precision. Then the model must run under autocast, and each pass first copies the rows into
    the output layer's table.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.new_rows = nn.ParameterDict()

    def add_adapters(self, rank: int, new_rows: Sequence[int], seed: int) -> None:
        """Freeze the model and add its adapters. The model must already be on its device.

        `new_rows` holds the number of new embedding rows for the source and for the target.
        """
        self.requires_grad_(False)
        random = torch.Generator().manual_seed(seed)
        for parent in list(self.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear:
                    parent.register_module(name, LoraLinear(child, rank, random))
        self.new_rows.update(
            {
                table: nn.Parameter(self.embeddings[table].data[-count:].float())
                for table, count in zip(self.table_names, [*new_rows, new_rows[1]], strict=True)
                if count
            }
        )
        self._adapter_names = [name for name, p in self.named_parameters() if p.requires_grad]

    def adapter(self) -> dict[str, Tensor]:
        """Return every tensor that training changes, by its name."""
        return {name: self.get_parameter(name).detach() for name in self._adapter_names}

    def run_encoder(
        self, source: Tensor, layout: Layout, edit_embeddings: EditEmbeddings | None = None
    ) -> tuple[Tensor, Layout]:
        table, rows = self.output_weight, self.trained_output_rows
        if table.dtype != rows.dtype:
            # The write goes through `data`, or autograd would refuse a second forward pass before
            # the first one's backward pass.
            table.data[-len(rows) :] = rows.detach()
        return super().run_encoder(source, layout, edit_embeddings)

    def embed(self, ids: Tensor, table: str) -> Tensor:
        embedded = super().embed(ids, table).float()  # The residual stream takes this type.
        if table not in self.new_rows:
            return embedded
        rows = self.new_rows[table]
        places = ids - (len(self.embeddings[table]) - len(rows))
        return F.embedding(places.clamp(min=0), rows).where(places[:, None] >= 0, embedded)

    def logits_of_states(self, states: Tensor) -> Tensor:
        logits = super().logits_of_states(states)
        if self.table_names.output not in self.new_rows or not torch.is_grad_enabled():
            return logits
        rows = self.trained_output_rows
        through_rows = F.linear(states.detach(), rows)  # This term only gives `rows` a gradient.
        return logits + F.pad(through_rows - through_rows.detach(), (logits.size(1) - len(rows), 0))

    @property
    def trained_output_rows(self) -> Tensor:
        return self.new_rows.get(self.table_names.output, self.output_weight)


def merge(weights: dict[str, Tensor], adapters: Sequence[Mapping[str, Tensor]]) -> None:
    """Change a model's float32 `weights` in place, by the mean of the adapters' changes."""
    for name in adapters[0]:
        if name.endswith(".down"):
            module = name.removesuffix(".down")
            for adapter in adapters:
                down, up = adapter[name], adapter[f"{module}.up"]
                weights[f"{module}.weight"].addmm_(
                    up, down, alpha=ALPHA / len(down) / len(adapters)
                )
        elif name.startswith("new_rows."):
            rows = torch.stack([adapter[name] for adapter in adapters]).mean(0)
            weights[name.replace("new_rows.", "embeddings.")][-len(rows) :] = rows
