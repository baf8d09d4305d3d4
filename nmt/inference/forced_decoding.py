"""Run models on given translations, to get their log-probabilities."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nmt.data.batching import cut_sorted
from nmt.errors import NmtError
from nmt.model.attention import MultiHeadAttention
from nmt.model.layout import Layout, pack_sentences
from nmt.model.transformer import Transformer
from nmt.search.decoder_state import mean_probability

Ids = Sequence[Sequence[int]]  # These sentences have no end-of-sentence ids.
Packed = tuple[Tensor, Layout]

_BATCH_TOKENS = 1024  # Batches are small, since all logits of a batch are in memory at once.


@torch.inference_mode()
def token_log_probs(models: Sequence[Transformer], sources: Ids, targets: Ids) -> list[list[float]]:
    """Return, for each pair, the log-probability of each target token and of the end token."""
    found: dict[int, list[float]] = {}
    for batch, source, target in batches_of_pairs(models[0], sources, targets):
        logits = (model.logits(model(*source, *target)) for model in models)
        gold = [x.log_softmax(1, dtype=torch.float32).gather(1, target[0][:, None]) for x in logits]
        scores = mean_probability(gold).flatten().cpu().split([len(targets[i]) + 1 for i in batch])
        found |= {index: each.tolist() for index, each in zip(batch, scores, strict=True)}
    return [found[index] for index in range(len(sources))]


def attention_modules(stack: nn.Module, kind: type[MultiHeadAttention]) -> list[nn.Module]:
    """Return the stack's attention modules of one kind, from the lowest layer up."""
    if not (modules := [module for module in stack.modules() if isinstance(module, kind)]):
        raise NmtError(f"This model's plug-in layers have no {kind.__name__} to read weights from.")
    return list(modules)


def batches_of_pairs(
    model: Transformer, sources: Ids, targets: Ids
) -> Iterator[tuple[list[int], Packed, Packed]]:
    """Yield batches of pairs of similar length: their indices, sources and targets."""
    widths = np.array([max(map(len, pair)) + 1 for pair in zip(sources, targets, strict=True)])
    order = np.argsort(widths, kind="stable")
    for rows in cut_sorted(widths[order], _BATCH_TOKENS):
        batch = order[rows].tolist()
        source, target = (
            pack_sentences(
                [side[index] for index in batch], model.config.tokens.eos_id, model.device
            )
            for side in (sources, targets)
        )
        yield batch, source, target
