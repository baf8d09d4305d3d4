"""Compile a decoding step with Inductor: one graph, for all batch sizes and lengths.

Only a model with plug-ins on a GPU needs compiling, since standard layers have their own kernels.

The weights are inputs of that graph. So they are not copied, and what was compiled for one
checkpoint serves all others of its shape.
"""

from typing import Any

import torch
from torch import Tensor

from nmt.model.transformer import Transformer
from nmt.search.step import PlainStep, Shapes, Step, StepInputs, Tables

# The engine only ever passes entries that it took from the cache, so no index needs checking.
_OPTIONS: dict[str, Any] = {"assert_indirect_indexing": False, "size_asserts": False}

_EXAMPLE_SIZES = {
    "rows": 200,
    "width": 32,
    "source_width": 48,
    "capacity": 700,
    "source_capacity": 600,
}
_INPUT_SIZES = [["rows"], ["rows"], ["rows", "width"], ["rows"], ["rows", "source_width"]]


def compile_step(model: Transformer, shapes: Shapes, backend: Any = "inductor") -> Step:
    """Compile a step with `torch.compile`, which keeps its kernels in PyTorch's cache on disk."""
    step = PlainStep(model, shapes)
    options = _OPTIONS if backend == "inductor" else None
    compiled = torch.compile(step, fullgraph=True, backend=backend, options=options)

    def with_free_sizes(inputs: StepInputs, tables: Tables) -> Tensor:
        for tensor in inputs:
            torch._dynamo.maybe_mark_dynamic(tensor, list(range(tensor.dim())))
        for table in (*tables.target, *tables.source):
            torch._dynamo.maybe_mark_dynamic(table, 0)
        # Each model shape in this process adds a graph to the same function, so the limit is
        # raised.
        with torch._dynamo.config.patch(cache_size_limit=256):
            return compiled(inputs, tables)

    with torch.inference_mode():
        with_free_sizes(*_example(model, shapes))
    return with_free_sizes


def _example(model: Transformer, shapes: Shapes) -> tuple[StepInputs, Tables]:
    """Make example inputs. Compiled code suits all sizes, but is tuned for the first it sees."""
    like, sizes = model.source_weight, _EXAMPLE_SIZES
    inputs = [like.new_zeros([sizes[n] for n in names], dtype=torch.long) for names in _INPUT_SIZES]
    target = [like.new_zeros(sizes["capacity"], width) for width in shapes.target_widths]
    source = [like.new_zeros(sizes["source_capacity"], each.width) for each in shapes.source]
    return StepInputs(*inputs), Tables(target, source)
