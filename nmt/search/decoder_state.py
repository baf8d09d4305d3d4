"""During a search, the decoder's state holds its KV caches and knows which entries are in use."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from nmt.data.token_files import Ints
from nmt.model.kv_cache import as_entries
from nmt.model.layout import pack_sentences, to_device
from nmt.model.transformer import Transformer
from nmt.search.beams import Beams, columns_for
from nmt.search.bookkeeping import Live
from nmt.search.cuda_graphs import CudaGraphs
from nmt.search.logits_processors import LogitsProcessors
from nmt.search.step import Shapes, Step, StepInputs, Tables

_LEAST_CAPACITY = 512
_STEPS_BETWEEN_SWEEPS = 4

# This function maps logits to the log-probabilities and ids of the k best allowed tokens.
FusedTopK = Callable[[Tensor, LogitsProcessors, Beams, Live, int], tuple[Tensor, Tensor]]
MakeTable = Callable[[int, int, int], Tensor]  # Its arguments are model number, rows and width.


class Cache:
    """A cache holds a table for each layer of each model. All tables use the same entry numbers.

    No entry is freed explicitly. When the known free entries run out, all those that no live beam
    lists are free again. So a dropped path takes no room, and neither does a finished sentence.
    """

    def __init__(self, widths: Sequence[Sequence[int]], make_table: MakeTable) -> None:
        self.capacity, self.make_table = 0, make_table
        self.tables = [[make_table(n, 0, width) for width in own] for n, own in enumerate(widths)]
        self.free: Ints = np.zeros(0, np.int64)

    def sweep(self, in_use: Sequence[Ints], wanted: int) -> None:
        """Find the `wanted` lowest free entries, so that little memory is ever touched."""
        # A new beam lists entry 0, even in a cache that has no entries yet.
        is_free = np.ones(max(1, self.capacity) + wanted, bool)
        for entries in in_use:
            is_free[entries] = False
        free = np.flatnonzero(is_free)[:wanted]
        if free[-1] >= self.capacity:
            self._grow(max(_LEAST_CAPACITY, 2 * int(free[-1] + 1)))
        self.free = free

    def take(self, count: int) -> Ints:
        taken, self.free = self.free[:count], self.free[count:]
        return taken

    def _grow(self, capacity: int) -> None:
        for number, own in enumerate(self.tables):
            for layer, table in enumerate(own):
                own[layer] = self.make_table(number, capacity, table.size(1))
                own[layer][: len(table)] = table
        self.capacity = capacity


class DecoderState(ABC):
    """A state serves one search at a time, with one model or an ensemble."""

    fused_top_k: FusedTopK | None = None
    graphs: CudaGraphs | None = None

    def __init__(
        self,
        models: Sequence[Transformer],
        target_widths: Sequence[Sequence[int]],
        source_widths: Sequence[Sequence[int]],
        make_table: MakeTable,
    ) -> None:
        """Create the KV caches. For each model, the widths list the width of each table."""
        self.models, self.device = models, models[0].device
        self.is_asynchronous = self.device.type == "cuda"  # Then the host can work during a step.
        self.target, self.source = (
            Cache(target_widths, make_table),
            Cache(source_widths, make_table),
        )

    def encode(self, sources: Sequence[Sequence[int]], in_use: Sequence[Ints]) -> Ints:
        """Run the encoder, and return each source's cache entries as [sentences, columns]."""
        lengths = np.array([len(source) + 1 for source in sources])
        self.source.sweep(in_use, int(lengths.sum()))
        within = np.minimum(np.arange(columns_for(lengths.max())), lengths[:, None] - 1)
        entries = self.source.take(lengths.sum())[(lengths.cumsum() - lengths)[:, None] + within]
        self._fill_source_cache(sources, entries)
        return entries

    def new_entries(self, count: int, in_use: Sequence[Ints]) -> Ints:
        """Reserve `count` entries of the target's KV cache for one step's tokens."""
        if len(self.target.free) < count:
            self.target.sweep(in_use, _STEPS_BETWEEN_SWEEPS * count)
        return self.target.take(count)

    def step(self, inputs: Sequence[Ints]) -> Tensor:
        """Map the fields of `StepInputs` to the next log-probabilities [rows, vocabulary]."""
        return mean_probability(list(map(_log_softmax, self.logits(inputs))))

    def cancel(self) -> None:  # noqa: B027
        """Make a long step in another thread fail soon, if it can. The state is then spent."""

    @abstractmethod
    def logits(self, inputs: Sequence[Ints]) -> Sequence[Tensor]:
        """Take a step and return each model's logits, which the next step may overwrite."""

    @abstractmethod
    def _fill_source_cache(self, sources: Sequence[Sequence[int]], entries: Ints) -> None:
        """Run the encoder, and keep what the decoder needs of it in these entries."""


class TorchState(DecoderState):
    """This state takes its steps with PyTorch, on any device."""

    def __init__(
        self,
        models: Sequence[Transformer],
        steps: Sequence[Step],
        shapes: Sequence[Shapes],
        graphs: CudaGraphs | None = None,
        fused_top_k: FusedTopK | None = None,
    ) -> None:
        def make_table(number: int, rows: int, width: int) -> Tensor:
            return models[number].source_weight.new_empty(rows, width)

        source_widths = [[each.width for each in own.source] for own in shapes]
        super().__init__(models, [own.target_widths for own in shapes], source_widths, make_table)
        self.steps, self.graphs, self.fused_top_k = steps, graphs, fused_top_k
        self._tables = list(map(Tables, self.target.tables, self.source.tables))

    def _fill_source_cache(self, sources: Sequence[Sequence[int]], entries: Ints) -> None:
        ids, layout = pack_sentences(sources, self.models[0].config.tokens.eos_id, self.device)
        is_token = np.arange(entries.shape[1]) <= np.array(list(map(len, sources)))[:, None]
        places = to_device(entries[is_token], self.device)
        for model, tables in zip(self.models, self.source.tables, strict=True):
            for table, (keys, values, _) in zip(tables, model.encode(ids, layout), strict=True):
                table.index_copy_(0, places, layout.unpad(as_entries(keys, values)))

    def logits(self, inputs: Sequence[Ints]) -> Sequence[Tensor]:
        if not self.graphs:
            tensors = [to_device(np.asarray(each, np.int64), self.device) for each in inputs]
            pairs = zip(self.models, self._states(StepInputs(*tensors)), strict=True)
            return [model.logits(states) for model, states in pairs]
        # A cache moves only when it grows, so the capacities tell whether a graph is still valid.
        return self.graphs.run(self._states, inputs, (self.target.capacity, self.source.capacity))

    def _states(self, inputs: StepInputs) -> list[Tensor]:
        return [step(inputs, own) for step, own in zip(self.steps, self._tables, strict=True)]


def _log_softmax(logits: Tensor) -> Tensor:
    """Apply log-softmax, in place if possible, as a second matrix would not fit a CPU's cache."""
    if logits.dtype == torch.float32 and logits.is_cpu and logits.is_contiguous():
        return torch.log_softmax(logits, 1, out=logits)
    return logits.log_softmax(1, dtype=torch.float32)


def mean_probability(log_probs: Sequence[Tensor]) -> Tensor:
    """Return the logarithm of the mean probability that an ensemble's members give."""
    if len(log_probs) == 1:
        return log_probs[0]
    return torch.stack(list(log_probs)).logsumexp(0).sub_(math.log(len(log_probs)))
