"""Pad a micro-batch with dummy sentences, called filler, to a shape that has been seen before.

Filler sentences come last, have the id 0 throughout, and are left out of the loss.
"""

import math

import numpy as np
import torch
from torch import Tensor

from nmt.data.token_files import Ints
from nmt.model.layout import pack
from nmt.training.batches import Batch, GlobalBatch

_TOKEN_STEP = 64
# Filler may add this many tokens to padded attention. Only rare, very long sentences need more.
_MOST_PADDED_TOKENS = 256
_CPU = torch.device("cpu")


def with_filler(ids: Ints, lengths: Ints, sentences: int, tokens: int) -> tuple[Ints, Ints]:
    """Pad one side's ids and lengths with filler, up to `sentences` and `tokens`."""
    added, spare = sentences - len(lengths), tokens - len(ids)
    return np.pad(ids, (0, spare)), np.append(lengths, (spare + np.arange(added)) // added)


def rounded_up(batch: GlobalBatch, is_padded: bool = True) -> tuple[Batch, Tensor | None]:
    """Pad each side to a round number of tokens. Return the batch and any mask of real targets.

    For half precision on a CPU, PyTorch generates and keeps a kernel for each shape of a matrix
    product. If every micro-batch had a new shape, that would cost much time and memory.
    """
    sides = batch.gather()
    narrower, wider = sorted(int(lengths.max()) for _, lengths in sides)
    # A filler sentence has at least one token, and should not make the padded rows any wider.
    added = math.ceil((_TOKEN_STEP - 1) / max(1, narrower - 1))
    if is_padded and added * wider > _MOST_PADDED_TOKENS:
        return batch.on(_CPU), None
    filled = []
    for ids, lengths in sides:
        tokens = math.ceil((len(ids) + added) / _TOKEN_STEP) * _TOKEN_STEP
        filled.append(pack(*with_filler(ids, lengths, len(lengths) + added, tokens), _CPU))
    source, target = filled
    weights = batch.token_weights(len(target[0]))
    padded = Batch(*source, *target, weights=None if weights is None else torch.from_numpy(weights))
    return padded, torch.arange(len(target[0])) < batch.target_tokens
