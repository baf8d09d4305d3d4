"""The KV cache keeps the keys and values that attention reads when each row decodes one token.

A cache is a table with one entry for each token: its keys and its values. Entries never move.
Each row of a step lists the entries that it sees, so beams share those of their common ancestors
and of their source, and any sentences can take a step together, whatever their positions.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from nmt.model.attention_backends import KeysValues


class CacheIndices(NamedTuple):
    """These cache indices say which entries each row attends to."""

    entries: Tensor  # [rows, width]. Past a row's end, it repeats one of that row's own entries.
    bias: Tensor  # [rows, heads or 1, width] is added to the scores. It is -inf past a row's end.


class KVCache(NamedTuple):
    """This tuple holds one attention module's cache, as one step of a search sees it."""

    table: Tensor  # [capacity, heads * (d_k + d_v)]. An entry holds its keys, then its values.
    seen: CacheIndices
    new_entries: Tensor  # [rows]. This step's tokens go to these entries, which `seen` lists too.

    def extend(self, keys: Tensor, values: Tensor) -> KeysValues:
        """Store one step's keys and values [rows, heads, 1, d], and return those of all steps."""
        self.table.index_copy_(0, self.new_entries, as_entries(keys, values)[:, 0])
        return gather(self.table, self.seen, heads=keys.size(1), d_k=keys.size(3))


def as_entries(keys: Tensor, values: Tensor) -> Tensor:
    """Join keys and values [rows, heads, length, d] into [rows, length, heads * (d_k + d_v)]."""
    return torch.cat([keys.transpose(1, 2).flatten(2), values.transpose(1, 2).flatten(2)], dim=2)


def gather(table: Tensor, seen: CacheIndices, heads: int, d_k: int) -> KeysValues:
    """Copy each row's entries out of the cache, into the form that attention has in training."""
    rows = F.embedding(seen.entries, table)  # [rows, width, heads * (d_k + d_v)]
    keys, values = rows[..., : heads * d_k], rows[..., heads * d_k :]
    return KeysValues(
        keys.unflatten(2, (heads, -1)).transpose(1, 2),
        values.unflatten(2, (heads, -1)).transpose(1, 2),
        seen.bias.unsqueeze(2),
    )
