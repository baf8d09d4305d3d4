"""This kernel attends for one token a row, and reads the row's entries in place in the KV cache."""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE_VALUES = 1024  # One warp holds this many elements of the keys at a time, and of the values.


@triton.jit(do_not_specialize=["width"])
def cache_attention_kernel(
    projected,
    table,
    entries,
    lengths,
    bias,
    output,
    width,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    PADDED_D: tl.constexpr,
    TILE: tl.constexpr,
    EXTENDS: tl.constexpr,
    HAS_BIAS: tl.constexpr,
):
    """One program serves one head of one row, with a running softmax over tiles of entries."""
    row, head = (tl.program_id(0) // HEADS).to(tl.int64), tl.program_id(0) % HEADS
    is_real = tl.arange(0, PADDED_D) < D
    columns = head * D + tl.arange(0, PADDED_D)
    length = tl.load(lengths + row).to(tl.int32)
    entries += row * width
    bias += row * width * HEADS + head
    if EXTENDS:
        projected += row * (3 * HEADS * D)
    else:
        projected += row * (HEADS * D)
    query = tl.load(projected + columns, is_real, 0.0).to(tl.float32) * D**-0.5

    if EXTENDS:  # The row's own token goes into the cache, and the softmax starts with it.
        key = tl.load(projected + HEADS * D + columns, is_real, 0.0)
        value = tl.load(projected + 2 * HEADS * D + columns, is_real, 0.0)
        own = table + tl.load(entries + length) * (2 * HEADS * D)
        tl.store(own + columns, key, is_real)
        tl.store(own + HEADS * D + columns, value, is_real)
        highest = tl.sum(query * key.to(tl.float32), 0)
        if HAS_BIAS:
            highest += tl.load(bias + length * HEADS).to(tl.float32)
        total = tl.full([], 1.0, tl.float32)
        sums = value.to(tl.float32)
    else:
        highest = tl.full([], float("-inf"), tl.float32)
        total = tl.full([], 0.0, tl.float32)
        sums = tl.zeros([PADDED_D], tl.float32)

    for start in range(0, length, TILE):
        places = start + tl.arange(0, TILE)
        is_listed = places < length
        listed = tl.load(entries + places, is_listed, 0)
        addresses = table + listed[:, None] * (2 * HEADS * D) + columns[None, :]
        wanted = is_listed[:, None] & is_real[None, :]
        keys = tl.load(addresses, wanted, 0.0).to(tl.float32)
        values = tl.load(addresses + HEADS * D, wanted, 0.0).to(tl.float32)
        scores = tl.sum(keys * query[None, :], 1)
        if HAS_BIAS:
            scores += tl.load(bias + places * HEADS, is_listed, 0.0).to(tl.float32)
        scores = tl.where(is_listed, scores, float("-inf"))
        new_highest = tl.maximum(highest, tl.max(scores, 0))
        weights, fading = tl.exp(scores - new_highest), tl.exp(highest - new_highest)
        total = total * fading + tl.sum(weights, 0)
        sums = sums * fading + tl.sum(weights[:, None] * values, 0)
        highest = new_highest
    result = (sums / total).to(output.dtype.element_ty)
    tl.store(output + row * (HEADS * D) + columns, result, is_real)


def attend(
    projected: Tensor,
    table: Tensor,
    entries: Tensor,
    lengths: Tensor,
    heads: int,
    bias: Tensor | None = None,
) -> Tensor:
    """Return [rows, heads * d]: each row's attention over the first `lengths` of its `entries`.

    `table` is [capacity, 2 * heads * d], with an entry's keys before its values. `projected` holds
    the queries. If keys and values follow them, those are stored in the row's next entry, and the
    row attends to that too. `bias` [rows, width, heads] is added to the scores.
    """
    projected, entries = projected.contiguous(), entries.contiguous()
    d = table.size(1) // (2 * heads)
    padded_d, output = triton.next_power_of_2(d), projected.new_empty(len(projected), heads * d)
    with torch.cuda.device_of(table):
        cache_attention_kernel[(len(projected) * heads,)](
            projected,
            table,
            entries,
            lengths,
            table if bias is None else bias.contiguous(),
            output,
            entries.size(1),
            HEADS=heads,
            D=d,
            PADDED_D=padded_d,
            TILE=min(32, max(2, _TILE_VALUES // padded_d)),
            EXTENDS=projected.size(1) > heads * d,
            HAS_BIAS=bias is not None,
            num_warps=1,
            enable_fp_fusion=True,
        )
    return output
