"""Turn the pairs of an update or a validation set into micro-batches of tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt.data.batching import cut_micro_batches
from nmt.data.pairs import Origins, Pairs
from nmt.data.token_files import Ints
from nmt.model.attention_backends import FusedAttention, KeysValues
from nmt.model.layout import Layout, RunLayer, call_layer, pack, project_each, to_device
from nmt.model.output import Output
from nmt.model.transformer import EditEmbeddings, Transformer
from nmt.training.distributed.context import DistributedContext


class Route(NamedTuple):
    """A route holds the kernels and functions that a pass uses. `RunnerFactory` makes it."""

    attention: FusedAttention = FusedAttention()
    run_layer: RunLayer = call_layer
    project_sources: Callable[..., list[KeysValues]] = project_each
    residual_dtype: torch.dtype | None = None


class Batch(NamedTuple):
    """A batch holds a micro-batch's tensors. Criteria and loss terms get all its fields."""

    source: Tensor  # [source tokens]
    source_layout: Layout
    target: Tensor  # [target tokens]
    target_layout: Layout
    columns: Mapping[str, Sequence[str]] = {}  # Each extra column has a cell for each sentence.
    weights: Tensor | None = None  # [target tokens] has the weight of each token's pair.

    def through(self, model: Transformer, edit_embeddings: EditEmbeddings | None = None) -> Output:
        """Make a pass of the model. Only this method says which of the fields the model gets."""
        sides = self.source, self.source_layout, self.target, self.target_layout
        return model(*sides, edit_embeddings)

    def along(self, route: Route) -> Self:
        how: dict[str, Any] = route._asdict()
        how["backend"] = how.pop("attention")
        return self._replace(
            source_layout=replace(self.source_layout, **how),
            target_layout=replace(self.target_layout, **how),
        )


@dataclass(frozen=True)
class GlobalBatch:
    """A global batch names the pairs of an update or a validation set, or some, on the host."""

    pairs: Pairs
    rows: Ints

    @classmethod
    def of(cls, pairs: Pairs) -> Self:
        return cls(pairs, np.arange(len(pairs)))

    @property
    def origins(self) -> Origins:
        """Say of each pair which corpus it is from, and which number it has there."""
        return self.pairs.origins[self.rows]

    @property
    def lengths(self) -> tuple[Ints, Ints]:
        source, target = self.pairs.lengths
        return source[self.rows], target[self.rows]

    @property
    def target_tokens(self) -> int:
        return int(self.lengths[1].sum())

    def micro_batches(
        self,
        distributed: DistributedContext,
        max_tokens: int,
        is_padded: bool = True,
        fewest_parts: int = 1,
    ) -> list["GlobalBatch"]:
        """Split this process's share into micro-batches. Any padding counts in `max_tokens`."""
        rank, ranks = distributed.rank, distributed.size
        cut = cut_micro_batches(
            self.rows, *self.pairs.lengths, max_tokens, rank, ranks, is_padded, fewest_parts
        )
        # A row's place decides its dropout masks, so stored runs rely on this order.
        corpus, is_reversed = self.pairs.origins["corpus"], self.pairs.origins["is_reversed"]
        return [
            GlobalBatch(self.pairs, rows[np.lexsort((corpus[rows], is_reversed[rows]))])
            for rows in cut
        ]

    def gather(self) -> list[tuple[Ints, Ints]]:
        """Return the concatenated ids and the lengths of the sources, and then of the targets."""
        return [side.gather(self.rows) for side in self.pairs.sides]

    def token_weights(self, tokens: int | None = None) -> NDArray[np.float32] | None:
        """Return each target token's weight, if the pairs have any, with zeros up to `tokens`."""
        if self.pairs.weights is None:
            return None
        weights = self.pairs.weights[self.rows].repeat(self.lengths[1])
        return np.pad(weights, (0, tokens - len(weights))) if tokens else weights

    def on(self, device: torch.device) -> Batch:
        source, target = (pack(*side, device) for side in self.gather())
        columns = {name: cells[self.rows].tolist() for name, cells in self.pairs.columns.items()}
        weights = self.token_weights()
        weighted = None if weights is None else to_device(weights, device)
        return Batch(*source, *target, columns, weighted)

    def blank(self, rows: int, width: int, device: torch.device) -> Batch:
        """Return a batch of zeros with the first pair's cells, to try a pass of that size."""
        ids = torch.zeros(rows * width, dtype=torch.long, device=device)
        # Each side gets its own layout, or a compiler would assume that their shapes always match.
        source, target = (Layout.of(np.full(rows, width), device) for _ in range(2))
        columns = {name: [cells[0]] * rows for name, cells in self.pairs.columns.items()}
        weights = None if self.pairs.weights is None else torch.ones(len(ids), device=device)
        return Batch(ids, source, ids, target, columns, weights)
