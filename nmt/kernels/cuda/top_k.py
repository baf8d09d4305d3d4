"""These kernels apply log-softmax, the logits processors' rules and top-k in one pass.

The first kernel reads all logits, and keeps two numbers for each block of a row: its share of the
softmax's denominator, and its best allowed logit. The second reads only the blocks that win.

A row's rules are these numbers: a token that is forced or -1, whether a forced token is free (has
the log-probability 0), whether the end is forbidden, and any further forbidden tokens or -1.
"""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 256
_BLOCKS_OF_A_PROGRAM = 8
_ALIGNMENT = 64  # Where rows are padded to a multiple of this, the loads take 16 bytes at a time.


@triton.jit
def _read(
    logits,
    is_banned,
    rules,
    rule_count,
    tokens,
    SIZE: tl.constexpr,
    READABLE: tl.constexpr,
    EOS: tl.constexpr,
    RENORMALISES: tl.constexpr,
):
    """Return a row's logits twice: masked with -inf for the softmax, and masked for the top-k."""
    x = tl.load(logits + tokens, tokens < READABLE, 0.0).to(tl.float32)
    x = tl.where(tokens < SIZE, x, float("-inf"))
    is_allowed = tl.load(is_banned + tokens) == 0
    for index in range(3, rule_count):
        is_allowed = is_allowed & (tokens != tl.load(rules + index))
    forced = tl.load(rules)
    counted = x
    if RENORMALISES:
        counted = tl.where(is_allowed | (forced >= 0), x, float("-inf"))
    is_allowed = is_allowed & ((tokens != EOS) | (tl.load(rules + 2) == 0))
    is_allowed = (is_allowed & (forced < 0)) | (tokens == forced)
    # A NaN spoils the denominator, which search reports. It must not spoil the tokens' order.
    return counted, tl.where(is_allowed & (x == x), x, float("-inf"))


@triton.jit
def _log_sum_exp(x, AXIS: tl.constexpr):
    highest = tl.maximum(tl.max(x, AXIS), -1e30)  # All may be -inf.
    return highest + tl.log(tl.sum(tl.exp(x - tl.expand_dims(highest, AXIS)), AXIS))


@triton.jit(do_not_specialize=["rule_count"])
def summarise_kernel(
    logits,
    is_banned,
    rules,
    summary,
    rule_count,
    SIZE: tl.constexpr,
    READABLE: tl.constexpr,
    STRIDE: tl.constexpr,
    EOS: tl.constexpr,
    RENORMALISES: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
    AT_A_TIME: tl.constexpr,
):
    """One program serves a few blocks of one row."""
    row = tl.program_id(0).to(tl.int64)
    blocks = tl.program_id(1) * AT_A_TIME + tl.arange(0, AT_A_TIME)
    tokens = blocks[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    logits += row * STRIDE
    rules += row * rule_count
    counted, allowed = _read(
        logits, is_banned, rules, rule_count, tokens, SIZE, READABLE, EOS, RENORMALISES
    )
    tl.store(summary + row * (2 * BLOCKS) + blocks, _log_sum_exp(counted, 1))
    tl.store(summary + row * (2 * BLOCKS) + BLOCKS + blocks, tl.max(allowed, 1))


@triton.jit(do_not_specialize=["rule_count", "k"])
def select_kernel(
    logits,
    is_banned,
    rules,
    summary,
    log_probs,
    chosen,
    rule_count,
    k,
    SIZE: tl.constexpr,
    READABLE: tl.constexpr,
    STRIDE: tl.constexpr,
    EOS: tl.constexpr,
    RENORMALISES: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
    PADDED_BLOCKS: tl.constexpr,
):
    """One program picks one row's top k tokens: highest logit first, and lowest id in a tie."""
    row, blocks = tl.program_id(0).to(tl.int64), tl.arange(0, PADDED_BLOCKS)
    logits += row * STRIDE
    rules += row * rule_count
    summary += row * (2 * BLOCKS)
    normaliser = _log_sum_exp(tl.load(summary + blocks, blocks < BLOCKS, float("-inf")), 0)
    maxima = tl.load(summary + BLOCKS + blocks, blocks < BLOCKS, float("-inf"))
    is_free = (tl.load(rules) >= 0) & (tl.load(rules + 1) != 0)
    last, last_token = tl.full([], float("inf"), tl.float32), tl.full([], -1, tl.int32)
    for rank in range(k):
        best = tl.max(maxima, 0)
        block = tl.min(tl.where(maxima == best, blocks, BLOCKS - 1), 0)
        tokens = block * BLOCK + tl.arange(0, BLOCK)
        _, x = _read(logits, is_banned, rules, rule_count, tokens, SIZE, READABLE, EOS, False)
        is_left = (x < last) | ((x == last) & (tokens > last_token))
        token = tl.min(tl.where(is_left & (x == best), tokens, SIZE - 1), 0)
        runner_up = tl.max(tl.where(is_left & (tokens != token), x, float("-inf")), 0)
        maxima = tl.where(blocks == block, runner_up, maxima)
        last, last_token = best, token

        # Once no token is left, the padding id must not be the end token, which search looks for.
        exists = best > float("-inf")
        log_prob = tl.where(is_free, 0.0, best - normaliser)
        tl.store(log_probs + row * k + rank, tl.where(exists, log_prob, float("-inf")))
        tl.store(chosen + row * k + rank, tl.where(exists, token, (EOS + 1) % SIZE))


def banned_mask(banned_ids: Tensor, size: int) -> Tensor:
    """Return the mask that `top_k_log_probs` takes, for a vocabulary of `size`."""
    mask = torch.zeros(_blocks(size) * BLOCK, dtype=torch.int8, device=banned_ids.device)
    return mask.index_fill_(0, banned_ids, 1)


def top_k_log_probs(
    logits: Tensor, is_banned: Tensor, rules: Tensor, k: int, eos: int, renormalises: bool
) -> tuple[Tensor, Tensor]:
    """Return the log-probabilities and ids [rows, k] of each row's best allowed tokens.

    If `renormalises`, the softmax leaves out the forbidden tokens, except for the end token.
    """
    (rows, size), stride, blocks = logits.shape, logits.stride(0), _blocks(logits.size(1))
    padded = triton.cdiv(size, _ALIGNMENT) * _ALIGNMENT
    end = (logits.storage_offset() + (rows - 1) * stride + padded) * logits.element_size()
    constants = {
        "SIZE": size,
        "READABLE": padded if end <= logits.untyped_storage().nbytes() else size,
        "STRIDE": stride,
        "EOS": eos,
        "RENORMALISES": renormalises,
        "BLOCK": BLOCK,
        "BLOCKS": blocks,
        "enable_fp_fusion": True,
    }
    summary = logits.new_empty((rows, 2, blocks), dtype=torch.float32)
    log_probs, tokens = summary.new_empty(rows, k), rules.new_empty(rows, k)
    read = logits, is_banned, rules, summary
    with torch.cuda.device_of(logits):
        summarise_kernel[(rows, blocks // _BLOCKS_OF_A_PROGRAM)](
            *read, rules.size(1), **constants, AT_A_TIME=_BLOCKS_OF_A_PROGRAM, num_warps=4
        )
        constants["PADDED_BLOCKS"] = triton.next_power_of_2(blocks)
        select_kernel[(rows,)](*read, log_probs, tokens, rules.size(1), k, **constants, num_warps=1)
    return log_probs, tokens


def _blocks(size: int) -> int:
    return triton.cdiv(size, BLOCK * _BLOCKS_OF_A_PROGRAM) * _BLOCKS_OF_A_PROGRAM
