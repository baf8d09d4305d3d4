"""Pick the fastest decoding route on a GPU, among those that agree with PyTorch's operators."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from nmt.errors import first_line
from nmt.kernels.cuda import require_triton
from nmt.progress import Reporter
from nmt.runtime.devices import free_memory
from nmt.search.trial_step import TrialStep

if TYPE_CHECKING:
    from nmt.search.decoder import Decoder

_FEW_ROWS, _MANY_ROWS = 4, 2048  # These row counts stand for one sentence, and for a large file.
# A step that copies more entries than this keeps a GPU busy without a graph, and a graph would
# keep the memory for those copies to itself.
_MOST_GATHERED_IN_A_GRAPH = 1 << 15


class WrongResultError(RuntimeError):
    """A route ran, but disagrees with the plain one."""


@dataclass
class Trial:
    """A trial holds the timings of one route, or the reason for its failure."""

    route: str
    seconds: dict[int, float] = field(default_factory=dict)  # This maps rows to a step's time.
    failure: str | None = None  # This says why the route could not be used.
    is_picked: bool = False

    @property
    def cost(self) -> float:
        """Multiply the times, so that a speed-up counts the same with few rows as with many."""
        return math.inf if self.failure else math.prod(self.seconds.values())


@torch.inference_mode()
def race(plain: "Decoder", reporter: Reporter) -> "Decoder":
    """Return the quickest variant of `plain`, with all the results in its `trials`."""
    trials: list[Trial] = []
    decoders, expected = {"PyTorch": plain}, dict[int, Tensor]()
    sizes, models = (_FEW_ROWS, min(_MANY_ROWS, _rows_that_fit(plain))), plain.models

    def enter(route: str, make: Callable[[], "Decoder"]) -> None:
        trial = Trial(route)
        try:
            decoders[route] = make()
            trial.seconds = _timed(decoders[route], sizes, expected)
        except Exception as error:  # A compiler has many ways to fail, and none is fatal.
            trial.failure = first_line(error)
            logging.getLogger(__name__).debug("The route %s failed.", route, exc_info=True)
            if isinstance(error, WrongResultError):
                reporter.warn(f'Translating without the route "{route}": {trial.failure}')
        trials.append(trial)

    def leader() -> Trial:
        return min(trials, key=lambda trial: trial.cost)

    def on_triton() -> "Decoder":
        steps = list(map(_triton_step(models[0].device).TritonStep, models))
        return replace(plain, steps=steps).with_graphs().checked()

    def with_fused_top_k() -> "Decoder":
        fused_top_k = _triton_step(models[0].device).fused_top_k
        return replace(decoders[leader().route], fused_top_k=fused_top_k)

    enter("PyTorch", lambda: plain)
    # A plug-in may do what a graph cannot repeat, such as reading a value on the host.
    if not trials[0].failure and not plain.has_plugins:
        enter("PyTorch in graphs", lambda: plain.with_graphs(_MOST_GATHERED_IN_A_GRAPH).checked())
        if all(
            model.config.architecture.key_width == model.config.architecture.value_width
            and not model.next_word
            for model in models
        ):
            enter("Triton in graphs", on_triton)
    if not trials[0].failure and len(models) == 1:
        enter(f"{leader().route}, fused top-k", with_fused_top_k)
    leader().is_picked = True
    return replace(decoders[leader().route], trials=trials)


def _timed(
    decoder: "Decoder", sizes: Sequence[int], expected: dict[int, Tensor]
) -> dict[int, float]:
    """Time a step of each size. The first route fills `expected`, and the others must agree."""
    seconds = {}
    for rows in sizes:
        step = TrialStep(state := decoder.new_state(), rows)
        if rows not in expected:
            expected[rows] = step.log_probs()
            if expected[rows].isnan().any():  # Search will report the damaged model.
                raise ArithmeticError("the model gives NaN.")
        seconds[rows] = step.seconds()
        if state.graphs and state.graphs.failure:
            raise RuntimeError(state.graphs.failure)
        decoder.require_small(step.error(expected[rows]))
    return seconds


def _rows_that_fit(decoder: "Decoder") -> int:
    """Estimate how many rows of a trial fit into the GPU's free memory.

    A row needs a few copies of its scores, and of its KV cache entries in one layer.
    """
    pieces = decoder.models[0].config.tokens.target_vocab_size * len(decoder.models)
    entry = max(width for shapes in decoder.shapes for width in shapes.target_widths)
    return max(_FEW_ROWS, free_memory(decoder.models[0].device) // (64 * pieces + 1024 * entry))


def _triton_step(device: torch.device) -> ModuleType:
    require_triton(device)
    from nmt.search import triton_step

    return triton_step
