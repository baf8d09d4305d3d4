"""Replay a decoding step, with its output layer, as a CUDA graph.

A graph has fixed shapes and fixed addresses. So a step's inputs are padded to one of a few sizes,
and copied into a buffer that all graphs read. All graphs also write their logits to one place.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nmt.data.token_files import Ints
from nmt.errors import first_line
from nmt.model.transformer import Transformer
from nmt.runtime.cuda_graphs import Recorder, Work
from nmt.search.step import StepInputs

Shape = tuple[int, ...]
States = Callable[[StepInputs], Sequence[Tensor]]  # This returns [rows, d_model] for each model.

# Rows come in fours, so each input starts at a multiple of 16 bytes. Triton would compile a
# kernel again for an input that does not.
_LEAST_ROWS = 4
_CHEAP_ROWS = 64  # Up to this many rows, a step takes about as long as with one row.
_MOST_GRAPHS = 512


class CudaGraphs:
    """This class captures a step as a CUDA graph when its shape comes for the second time.

    A rare shape thus costs no capture. A step that lists more than `most_entries` cache entries is
    never captured. Each model's output layer must be an `AlignedOutput`.
    """

    def __init__(self, models: Sequence[Transformer], most_entries: float = math.inf) -> None:
        self.device, self.most_entries = models[0].device, most_entries
        self.output_layers: list[Any] = [model.output_layer for model in models]
        self.recorder = Recorder(self.device)
        self.graphs: dict[tuple[Shape, ...], Work] = {}
        self.failure: str | None = None  # After a failure, every step is launched from Python.
        self._seen: set[tuple[Shape, ...]] = set()
        # Inputs lie end to end in this buffer.
        self._inputs = torch.empty(0, dtype=torch.int32, device=self.device)
        self._logits = [layer.new_logits(0) for layer in self.output_layers]
        self._version: object = None

    def run(self, states: States, inputs: Sequence[Ints], version: object) -> list[Tensor]:
        """Return each model's logits, which are only valid until the next call.

        `version` must change whenever another tensor that `states` uses has moved.
        """
        rows = padded_rows(len(inputs[0]))
        shapes = tuple((rows, *map(padded_columns, array.shape[1:])) for array in inputs)
        values = self._packed(inputs, shapes)
        self._make_room(len(values), rows)
        if version != self._version or len(self.graphs) >= _MOST_GRAPHS:
            self._forget()
            self._version = version
        self._inputs[: len(values)].copy_(values, non_blocking=True)

        def step() -> None:
            parts = self._inputs[: len(values)].long().split(list(map(math.prod, shapes)))
            found = states(StepInputs(*map(Tensor.view, parts, shapes)))
            for layer, own, logits in zip(self.output_layers, found, self._logits, strict=True):
                layer.write(own, logits[:rows])

        # A shape's first step compiles kernels and sets up libraries, which a graph cannot do.
        if shapes in self._seen and shapes not in self.graphs and not self.failure:
            self._record(step, shapes)
        self.graphs.get(shapes, step)()
        if sum(math.prod(shape) for shape in shapes if len(shape) == 2) <= self.most_entries:
            self._seen.add(shapes)
        pairs = zip(self._logits, self.output_layers, strict=True)
        return [logits[: len(inputs[0]), : layer.size] for logits, layer in pairs]

    def _packed(self, inputs: Sequence[Ints], shapes: Sequence[Shape]) -> Tensor:
        """Pad the inputs, and lay them end to end on the host."""
        size, start = sum(map(math.prod, shapes)), 0
        values = torch.empty(size, dtype=torch.int32, pin_memory=self.device.type == "cuda")
        flat = values.numpy()
        for array, shape in zip(inputs, shapes, strict=True):
            given = array.reshape(len(array), -1)
            rows, columns = given.shape
            padded = flat[start : (start := start + math.prod(shape))].reshape(shape[0], -1)
            padded[:rows, :columns], padded[:rows, columns:] = given, given[:, -1:]
            # An added row repeats the last one, so it writes the same values to the same entry.
            padded[rows:] = padded[rows - 1]
        return values

    def _make_room(self, values: int, rows: int) -> None:
        if values > len(self._inputs):
            self._forget()
            self._inputs = self._inputs.new_empty(max(1 << 16, 4 * values))
        if rows > len(self._logits[0]):
            self._forget()
            self._logits = [each.new_logits(max(_CHEAP_ROWS, rows)) for each in self.output_layers]

    def _record(self, step: Work, shapes: tuple[Shape, ...]) -> None:
        try:
            # A process's first graph makes tensors that later ones change, perhaps in training,
            # where inference tensors are refused (pytorch#166792).
            with torch.inference_mode(False):
                self.graphs[shapes] = self.recorder(torch.inference_mode()(step))
        except RuntimeError as error:  # The step works without a graph, and then needs less memory.
            self.failure = first_line(error)
            self._forget()

    def _forget(self) -> None:
        self.graphs.clear()
        self.recorder.start_anew()


def padded_rows(rows: int) -> int:
    """Round up to a power of two, or above `_CHEAP_ROWS` to one of four sizes per doubling."""
    return _rounded_up(rows, 1 if rows <= _CHEAP_ROWS else 4, _LEAST_ROWS)


def padded_columns(columns: int) -> int:
    """Round up to 16, 32, 48, 64, 96, 128, 192 and so on."""
    return _rounded_up(columns, 2, 16)


def _rounded_up(size: int, sizes_in_a_doubling: int, least_unit: int) -> int:
    unit = max(least_unit, (1 << (size - 1).bit_length()) // (2 * sizes_in_a_doubling))
    return -(-size // unit) * unit
