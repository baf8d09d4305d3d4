"""Record attention weights, from outside the model."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from nmt.model.layers import Memory, MultiHeadAttention
from nmt.model.layout import Layout


@contextlib.contextmanager
def recording(module: MultiHeadAttention) -> Iterator[list[Tensor]]:
    """The fused kernel never forms the weights, so they are computed beside it."""
    calls: list[Tensor] = []
    attend = module.attend

    def attend_and_record(queries: Tensor, memory: Memory, layout: Layout) -> Tensor:
        scores = queries @ memory.keys.mT / queries.size(-1) ** 0.5  # [rows, heads, queries, keys]
        allowed = torch.ones_like(scores).tril().bool() if memory.mask is None else memory.mask
        calls.append(scores.masked_fill(~allowed, -torch.inf).softmax(-1))
        return attend(queries, memory, layout)

    vars(module)["attend"] = attend_and_record
    try:
        yield calls
    finally:
        del vars(module)["attend"]
