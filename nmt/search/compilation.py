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


def compile_step(model: Transformer, shapes: Shapes) -> Step:
    """Compile a step with `torch.compile`, which keeps its kernels in PyTorch's cache on disk."""
    compiled = torch.compile(PlainStep(model, shapes), fullgraph=True, options=_OPTIONS)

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
    like, rows, columns, source_columns = model.source_weight, 200, 32, 48
    sizes = [rows], [rows], [rows, columns], [rows], [rows, source_columns]
    target = [like.new_zeros(700, width) for width in shapes.target_widths]
    source = [like.new_zeros(600, each.width) for each in shapes.source]
    inputs = StepInputs(*(like.new_zeros(each, dtype=torch.long) for each in sizes))
    return inputs, Tables(target, source)
