"""The KV cache, and attention over it for one token a row.

A cache is a table with one entry for each token: its keys and its values. Entries never move.
Each row of a step lists the entries that it sees, so beams share those of their common ancestors
and of their source, and any sentences can take a step together, whatever their positions.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from nmt.model.attention_backends import KeysValues

_FEW_ENTRIES = 256


class Seen(NamedTuple):
    """Which entries of a cache each row attends to."""

    entries: Tensor  # [rows, width]. Past a row's end, it repeats one of that row's own entries.
    bias: Tensor  # [rows, heads or 1, width]: added to the scores. It is -inf past a row's end.


class KVCache(NamedTuple):
    """One attention module's cache, as one step of a search sees it."""

    table: Tensor  # [capacity, heads * (d_k + d_v)]: an entry's keys, and then its values.
    seen: Seen
    new_entries: Tensor  # [rows]: where this step's tokens go. `seen` already lists them.

    def extend(self, keys: Tensor, values: Tensor) -> KeysValues:
        """Store one step's keys and values [rows, heads, 1, d], and return those of all steps."""
        self.table.index_copy_(0, self.new_entries, as_entries(keys, values)[:, 0])
        return gather(self.table, self.seen, heads=keys.size(1), d_k=keys.size(3))


def as_entries(keys: Tensor, values: Tensor) -> Tensor:
    """Two of [rows, heads, length, d] -> [rows, length, heads * (d_k + d_v)]"""
    return torch.cat([keys.transpose(1, 2).flatten(2), values.transpose(1, 2).flatten(2)], dim=2)


def gather(table: Tensor, seen: Seen, heads: int, d_k: int) -> KeysValues:
    """Copy each row's entries out of the cache, into the form that attention has in training."""
    rows = F.embedding(seen.entries, table)  # [rows, width, heads * (d_k + d_v)]
    keys, values = rows[..., : heads * d_k], rows[..., heads * d_k :]
    return KeysValues(
        keys.unflatten(2, (heads, -1)).transpose(1, 2),
        values.unflatten(2, (heads, -1)).transpose(1, 2),
        seen.bias.unsqueeze(2),
    )


class CacheAttention(Protocol):
    """A way to attend over a cache whose keys and values are equally wide.

    It is made once in a step, and serves all layers.
    """

    def attend(self, queries: Tensor, table: Tensor) -> Tensor:
        """[rows, heads * d] -> the same"""


MakeAttention = Callable[[Seen, int, int], CacheAttention]  # Also from heads and capacity.


class Gathered:
    """Copies the entries out, for PyTorch's fused kernel. It works on any device."""

    def __init__(self, seen: Seen, heads: int, capacity: int) -> None:
        self.entries, self.bias, self.heads = seen.entries, seen.bias.unsqueeze(2), heads

    def attend(self, queries: Tensor, table: Tensor) -> Tensor:
        rows, width = self.entries.shape
        gathered = F.embedding(self.entries, table).view(rows, width, 2, self.heads, -1)
        keys, values = gathered.transpose(1, 3).unbind(2)  # [rows, heads, width, d]
        by_head = queries.view(rows, self.heads, 1, -1)
        return F.scaled_dot_product_attention(by_head, keys, values, self.bias).reshape(rows, -1)


class ProductsAndSums:
    """For a compiler, which fuses the lookup into the sums, so that nothing is copied."""

    def __init__(self, seen: Seen, heads: int, capacity: int) -> None:
        self.seen, self.heads = seen, heads

    def attend(self, queries: Tensor, table: Tensor) -> Tensor:
        keys, values = table.unflatten(1, (2, self.heads, -1)).unbind(1)  # [capacity, heads, d]
        d = keys.size(2)
        # With the width outermost, Inductor vectorises along d and not across the lookups.
        entries = self.seen.entries.T  # [width, rows]
        bias = self.seen.bias.expand(-1, self.heads, -1).flatten(0, 1).T  # [width, rows * heads]
        by_head = queries.unflatten(1, (self.heads, d)).float()
        scores = (by_head * keys[entries]).sum(3).flatten(1)  # [width, rows * heads]
        weights = (scores * d**-0.5 + bias).softmax(0)
        weights = weights.unflatten(1, (-1, self.heads, 1))
        return (weights * values[entries]).sum(0).flatten(1).to(queries.dtype)


class InPlace:
    """For float32 on a CPU, where copying the entries would cost more than attending to them.

    The table is read as a matrix with a row for each head's key or value. The scores are then a
    product at chosen places only, and the result is a weighted sum of chosen rows.
    """

    def __init__(self, seen: Seen, heads: int, capacity: int) -> None:
        rows, self.width = seen.entries.shape
        self.heads = heads
        # [rows, heads, width], flattened: the matrix's row for each key.
        self.keys = torch.add(torch.arange(heads)[:, None], seen.entries[:, None], alpha=2 * heads)
        self.keys = self.keys.view(-1)
        self.values = self.keys + heads
        self.starts = torch.arange(0, len(self.keys) + 1, self.width)
        self.bias = torch.sparse_csr_tensor(
            self.starts,
            self.keys,
            seen.bias.expand(-1, heads, -1).contiguous().view(-1),
            (rows * heads, capacity * 2 * heads),
            check_invariants=False,
        )

    def attend(self, queries: Tensor, table: Tensor) -> Tensor:
        rows, d = queries.size(0), queries.size(1) // self.heads
        matrix = table.view(-1, d)
        scores = torch.sparse.sampled_addmm(
            self.bias, queries.reshape(-1, d), matrix.t(), alpha=1 / math.sqrt(d)
        )
        weights = scores.values().view(-1, self.width).softmax(1).view(-1)
        # The function behind `F.embedding_bag`, whose checks take longer than a small case does.
        sums = torch.embedding_bag(matrix, self.values, self.starts, False, 0, False, weights, True)
        return sums[0].view(rows, -1)


def for_a_cpu(seen: Seen, heads: int, capacity: int) -> CacheAttention:
    """A few entries are copied in less time than `InPlace` takes to set up."""
    return (Gathered if seen.entries.numel() <= _FEW_ENTRIES else InPlace)(seen, heads, capacity)
