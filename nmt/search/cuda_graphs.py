"""Replay a decoding step as a CUDA graph.

A graph has fixed shapes and fixed addresses. So a step's inputs are padded to the next power of
two, and copied into the buffers of the graph for those sizes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmt.data.token_files import Ints
from nmt.model.recording import Recorder, Work
from nmt.search.beams import with_columns
from nmt.search.step import StepInputs


class _Graph(NamedTuple):
    inputs: Tensor  # All of them, end to end, so that one copy fills them.
    replay: Work


class CudaGraphs:
    def __init__(self, device: torch.device) -> None:
        self.device, self.recorder = device, Recorder(device)
        self.graphs: dict[tuple[tuple[int, ...], ...], _Graph] = {}
        self.output = torch.empty(0, device=device)  # [most rows, width], for all graphs.
        self._version: object = None

    def _forget(self) -> None:
        self.graphs.clear()
        self.recorder.start_anew()

    def run(
        self, step: Callable[[StepInputs], Tensor], inputs: Sequence[Ints], version: object
    ) -> Tensor:
        """The result is only valid until the next call.

        `version` must change whenever another tensor that `step` uses has moved.
        """
        if version != self._version:
            self._forget()
            self._version = version
        # An added row repeats the last one, so it writes the same values to the same entry.
        rows = np.arange(_next_power_of_two(len(inputs[0])))
        padded = [array.take(rows, axis=0, mode="clip") for array in inputs]
        padded = [with_columns(array, _next_power_of_two(array.shape[-1])) for array in padded]
        shapes = tuple(array.shape for array in padded)
        values = torch.from_numpy(np.concatenate([array.ravel() for array in padded]))
        if shapes not in self.graphs:
            self.graphs[shapes] = self._record(step, values.to(self.device, copy=True), shapes)
        graph = self.graphs[shapes]
        graph.inputs.copy_(
            values.pin_memory() if graph.inputs.is_cuda else values, non_blocking=True
        )
        graph.replay()
        return self.output[: len(inputs[0])]

    def _record(
        self, step: Callable[[StepInputs], Tensor], values: Tensor, shapes: Sequence[Sequence[int]]
    ) -> _Graph:
        parts = values.split([int(np.prod(shape)) for shape in shapes])
        inputs = StepInputs(*(part.view(shape) for part, shape in zip(parts, shapes, strict=True)))
        # Compilation and a library's set-up cannot be captured, so they happen in this call.
        # Taking the same step twice does no harm.
        first = step(inputs)
        if len(first) > len(self.output):
            self._forget()
            self.output = torch.empty_like(first)
        output = self.output[: len(first)]
        return _Graph(values, self.recorder(lambda: output.copy_(step(inputs))))


def _next_power_of_two(size: int) -> int:
    """At least 2, since a compiler treats a size of 1 as a case of its own."""
    return max(2, 1 << (size - 1).bit_length())
