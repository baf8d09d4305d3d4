"""These kernels attend over unpadded sentences, in tiles that suit sentences of about 30 tokens.

The algorithm is FlashAttention-2's (Dao, 2023), whose own kernels give each sentence a tile of 128
by 128 scores. Here a program takes one head of one sentence, in tiles of 32. A few programs share
the tiles of a longer sentence, so that the whole batch does not wait for it.

Queries, keys and values are [tokens, heads, d]. Sentence s has the tokens from `offsets[s]` up to
`offsets[s + 1]`, and at least one. A score bias is [heads, 2 * longest - 1], indexed by the key's
position less the query's, with 0 in the middle. A query sees keys up to `reach` places ahead of it.
"""

# Triton reads an annotation as the type to compile for, so a kernel's pointers have none.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

PROGRAMS_A_SENTENCE = 2
BIAS_COPIES = 64  # Sentences add to different copies of the bias's gradient, and so seldom collide.


@triton.jit
def _load(base, rows, count, stride, D: tl.constexpr, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)[None, :]
    is_there = (rows[:, None] < count) & (columns < D)
    return tl.load(base + rows[:, None] * stride + columns, is_there, 0.0)


@triton.jit
def _store(base, tile, rows, count, stride, D: tl.constexpr, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)[None, :]
    is_there = (rows[:, None] < count) & (columns < D)
    tl.store(base + rows[:, None] * stride + columns, tile.to(base.dtype.element_ty), is_there)


@triton.jit
def _product(left, right):
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def _span(offsets, sentence):
    start = tl.load(offsets + sentence)
    return start.to(tl.int64), tl.load(offsets + sentence + 1) - start


@triton.jit
def _scores(q, k, i, j, queries, keys, reach, bias, D: tl.constexpr, HAS_BIAS: tl.constexpr):
    """Return the scores of queries `i` for keys `j`, with -inf where a query may not look."""
    distance = j[None, :] - i[:, None]
    may_look = (j[None, :] < keys) & (distance <= reach)
    scores = _product(q, tl.trans(k)) * D**-0.5
    if HAS_BIAS:
        scores += tl.load(bias + distance, may_look & (i[:, None] < queries), 0.0)
    return tl.where(may_look, scores, float("-inf"))


@triton.jit
def _dropout(seed, rate, i, j, longest):
    """Return each weight's dropout factor. The backward pass draws the same factors again."""
    own_seed = tl.load(seed) + tl.program_id(0)
    return tl.where(tl.rand(own_seed, i[:, None] * longest + j[None, :]) >= rate, 1 / (1 - rate), 0)


@triton.jit(do_not_specialize=["longest", "reach"])
def forward_kernel(
    Q, K, V, query_offsets, key_offsets, bias, seed, q_stride, k_stride, v_stride, longest, reach,
    rate, Out, log_sums,
    HEADS: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
    HAS_BIAS: tl.constexpr, HAS_DROPOUT: tl.constexpr,
):  # fmt: skip
    sentence, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    first_query, queries = _span(query_offsets, sentence)
    first_key, keys = _span(key_offsets, sentence)
    Q += first_query * q_stride + head * D
    K += first_key * k_stride + head * D
    V += first_key * v_stride + head * D
    Out += (first_query * HEADS + head) * D
    log_sums += first_query * HEADS + head
    bias += head * (2 * longest - 1) + longest - 1
    for start in range(tl.program_id(1) * TILE, queries, tl.num_programs(1) * TILE):
        i = start + tl.arange(0, TILE)
        q = _load(Q, i, queries, q_stride, D, WIDTH)
        highest = tl.full([TILE], float("-inf"), tl.float32)
        total, out = tl.zeros([TILE], tl.float32), tl.zeros([TILE, WIDTH], tl.float32)
        for key_start in range(0, tl.minimum(keys, start + TILE + reach), TILE):
            j = key_start + tl.arange(0, TILE)
            k = _load(K, j, keys, k_stride, D, WIDTH)
            scores = _scores(q, k, i, j, queries, keys, reach, bias, D, HAS_BIAS)
            new_highest = tl.maximum(highest, tl.max(scores, 1))
            weights, shrink = tl.exp(scores - new_highest[:, None]), tl.exp(highest - new_highest)
            total, highest = total * shrink + tl.sum(weights, 1), new_highest
            if HAS_DROPOUT:
                weights *= _dropout(seed, rate, i, j, longest)
            out = out * shrink[:, None] + _product(weights, _load(V, j, keys, v_stride, D, WIDTH))
        _store(Out, out / total[:, None], i, queries, HEADS * D, D, WIDTH)
        tl.store(log_sums + i * HEADS, highest + tl.log(total), i < queries)


@triton.jit
def _of_queries(
    Q, Out, dOut, log_sums, i, queries, q_stride,
    HEADS: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Load what the backward pass needs of some queries. A missing query gets weights of zero."""
    d_out = _load(dOut, i, queries, HEADS * D, D, WIDTH)
    out = _load(Out, i, queries, HEADS * D, D, WIDTH)
    mean_d_weight = tl.sum(d_out.to(tl.float32) * out.to(tl.float32), 1)
    log_sum = tl.load(log_sums + i * HEADS, i < queries, float("inf"))
    return _load(Q, i, queries, q_stride, D, WIDTH), d_out, log_sum, mean_d_weight


@triton.jit
def _through_softmax(
    scores, v, d_out, log_sum, mean_d_weight, seed, rate, i, j, longest, HAS_DROPOUT: tl.constexpr
):
    """Return the weights after dropout, and the gradient of the scores."""
    weights, d_weights = tl.exp(scores - log_sum[:, None]), _product(d_out, tl.trans(v))
    kept = weights
    if HAS_DROPOUT:
        factors = _dropout(seed, rate, i, j, longest)
        kept, d_weights = weights * factors, d_weights * factors
    return kept, weights * (d_weights - mean_d_weight[:, None])


@triton.jit(do_not_specialize=["longest", "reach"])
def backward_kernel(
    Q, K, V, query_offsets, key_offsets, bias, seed, q_stride, k_stride, v_stride, longest, reach,
    rate, Out, log_sums, dOut, dQ, dK, dV, d_bias,
    HEADS: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr,
    HAS_BIAS: tl.constexpr, HAS_DROPOUT: tl.constexpr, COPIES: tl.constexpr,
):  # fmt: skip
    """Compute the gradients. One program writes each row of dQ, dK and dV, in a fixed order."""
    sentence, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    first_query, queries = _span(query_offsets, sentence)
    first_key, keys = _span(key_offsets, sentence)
    Q += first_query * q_stride + head * D
    K += first_key * k_stride + head * D
    V += first_key * v_stride + head * D
    Out += (first_query * HEADS + head) * D
    dOut += (first_query * HEADS + head) * D
    log_sums += first_query * HEADS + head
    bias += head * (2 * longest - 1) + longest - 1
    first_tile, stride = tl.program_id(1) * TILE, tl.num_programs(1) * TILE

    for key_start in range(first_tile, keys, stride):
        j = key_start + tl.arange(0, TILE)
        k, v = _load(K, j, keys, k_stride, D, WIDTH), _load(V, j, keys, v_stride, D, WIDTH)
        d_k, d_v = tl.zeros([TILE, WIDTH], tl.float32), tl.zeros([TILE, WIDTH], tl.float32)
        for start in range(tl.maximum(0, key_start - reach), queries, TILE):
            i = start + tl.arange(0, TILE)
            q, d_out, log_sum, mean = _of_queries(
                Q, Out, dOut, log_sums, i, queries, q_stride, HEADS, D, WIDTH
            )
            scores = _scores(q, k, i, j, queries, keys, reach, bias, D, HAS_BIAS)
            weights, d_scores = _through_softmax(
                scores, v, d_out, log_sum, mean, seed, rate, i, j, longest, HAS_DROPOUT
            )
            d_v += _product(tl.trans(weights), d_out)
            d_k += _product(tl.trans(d_scores), q)
        _store(dK + (first_key * HEADS + head) * D, d_k * D**-0.5, j, keys, HEADS * D, D, WIDTH)
        _store(dV + (first_key * HEADS + head) * D, d_v, j, keys, HEADS * D, D, WIDTH)

    for start in range(first_tile, queries, stride):
        i = start + tl.arange(0, TILE)
        q, d_out, log_sum, mean = _of_queries(
            Q, Out, dOut, log_sums, i, queries, q_stride, HEADS, D, WIDTH
        )
        d_q = tl.zeros([TILE, WIDTH], tl.float32)
        for key_start in range(0, tl.minimum(keys, start + TILE + reach), TILE):
            j = key_start + tl.arange(0, TILE)
            k, v = _load(K, j, keys, k_stride, D, WIDTH), _load(V, j, keys, v_stride, D, WIDTH)
            scores = _scores(q, k, i, j, queries, keys, reach, bias, D, HAS_BIAS)
            _, d_scores = _through_softmax(
                scores, v, d_out, log_sum, mean, seed, rate, i, j, longest, HAS_DROPOUT
            )
            d_q += _product(d_scores, k)
            if COPIES > 0:
                own = d_bias + (sentence % COPIES * HEADS + head) * (2 * longest - 1) + longest - 1
                is_there = (i[:, None] < queries) & (j[None, :] < keys)
                tl.atomic_add(own + (j[None, :] - i[:, None]), d_scores, is_there, sem="relaxed")
        _store(
            dQ + (first_query * HEADS + head) * D, d_q * D**-0.5, i, queries, HEADS * D, D, WIDTH
        )


def _launch(
    kernel: Any, inputs: list[Tensor], sizes: list[int], rate: float, *outputs: Tensor, **more: int
) -> None:
    *vectors, query_offsets, key_offsets, bias, seed = inputs
    longest, reach, tile, warps = sizes
    _, heads, d = vectors[0].shape
    q, k, v = (each if each.stride()[1:] == (d, 1) else each.contiguous() for each in vectors)
    # An empty tensor has no address, so an unused pointer gets the address of the queries.
    bias_or_any, seed_or_any = (each.contiguous() if each.numel() else q for each in (bias, seed))
    kernel[(len(query_offsets) - 1) * heads, PROGRAMS_A_SENTENCE](
        *(q, k, v, query_offsets, key_offsets, bias_or_any, seed_or_any),
        *(q.stride(0), k.stride(0), v.stride(0), longest, reach, rate, *outputs),
        HEADS=heads,
        D=d,
        WIDTH=max(16, triton.next_power_of_2(d)),
        TILE=tile,
        HAS_BIAS=bias.numel() > 0,
        HAS_DROPOUT=rate > 0,
        num_warps=warps,
        num_stages=1,
        **more,
    )


def _empty_results(inputs: list[Tensor], *_: object) -> list[Tensor]:
    queries = inputs[0]
    return [
        queries.new_empty(queries.shape),
        queries.new_empty(queries.shape[:2], dtype=torch.float32),
    ]


def _empty_gradients(inputs: list[Tensor], *_: object) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in (*inputs[:3], inputs[5])]


def _forward(inputs: list[Tensor], sizes: list[int], rate: float) -> list[Tensor]:
    results = _empty_results(inputs)
    _launch(forward_kernel, inputs, sizes, rate, *results)
    return results


def _backward(
    inputs: list[Tensor],
    results: list[Tensor],
    d_out: Tensor,
    sizes: list[int],
    rate: float,
    copies: int,
) -> list[Tensor]:
    *gradients, _ = _empty_gradients(inputs)
    d_bias = inputs[5].new_zeros((max(1, copies), *inputs[5].shape))
    outputs = *results, d_out.contiguous(), *gradients, d_bias if copies else results[1]
    _launch(backward_kernel, inputs, sizes, rate, *outputs, COPIES=copies)
    return [*gradients, d_bias.sum(0)]


# torch.compile takes each of these as one operator, and does not look into it.
_forward_op = torch.library.custom_op("nmt::short_attention", _forward, mutates_args=())
_backward_op = torch.library.custom_op("nmt::short_attention_backward", _backward, mutates_args=())
_forward_op.register_fake(_empty_results)
_backward_op.register_fake(_empty_gradients)


class _ShortAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sizes: list[int], rate: float, copies: int, *inputs: Tensor) -> Tensor:
        run = _forward_op if torch.compiler.is_compiling() else _forward
        out, log_sums = run(list(inputs), sizes, rate)
        ctx.save_for_backward(*inputs, out, log_sums)
        ctx.settings = sizes, rate, copies
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, out, log_sums = ctx.saved_tensors
        run = _backward_op if torch.compiler.is_compiling() else _backward
        d_q, d_k, d_v, d_bias = run(inputs, [out, log_sums], d_out, *ctx.settings)
        return None, None, None, d_q, d_k, d_v, None, None, d_bias, None


def short_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    longest: int,
    causal: bool,
    dropout: float,
    bias: Tensor | None,
    tile: int = 32,
    warps: int = 4,
) -> Tensor:
    """Return softmax(Q K^T / sqrt(d) + bias) V within each sentence, in the shape of `queries`."""
    copies = BIAS_COPIES if bias is not None and bias.requires_grad else 0
    bias = queries.new_empty(0, dtype=torch.float32) if bias is None else bias.float()
    # The seed is drawn on the device, so that each replay of a CUDA graph gets another.
    seed = torch.randint(1 << 62, (1,), device=queries.device) if dropout else bias.new_empty(0)
    if key_offsets is query_offsets:  # torch.compile refuses a function given one tensor twice.
        key_offsets = key_offsets[:]
    inputs = queries, keys, values, query_offsets, key_offsets, bias, seed
    return _ShortAttention.apply(
        [longest, 0 if causal else longest, tile, warps], dropout, copies, *inputs
    )
