"""What models make of given translations: log-probabilities, and word alignments."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from nmt.data.batching import cut_sorted
from nmt.data.codec import Codec, Vocabulary
from nmt.data.tokens import Ints, Sentences
from nmt.decoding.state import mean_probability
from nmt.model.layout import Layout, pack
from nmt.model.recording import recording
from nmt.model.transformer import Transformer

Ids = Sequence[Sequence[int]]  # Sentences, without their end-of-sentence ids.

_BATCH_TOKENS = 1024  # The logits of a batch all exist at once.


@torch.inference_mode()
def token_log_probs(
    models: Sequence[Transformer], sources: Ids, targets: Ids, vocabulary: Vocabulary
) -> list[list[float]]:
    """For each pair, of each target token and of the end after them."""
    found: dict[int, list[float]] = {}
    for batch, (*source, target, layout) in _batches(models[0], sources, targets, vocabulary):
        logits = (model.logits(model(*source, target, layout)) for model in models)
        gold = [
            each.log_softmax(1, dtype=torch.float32).gather(1, target[:, None]) for each in logits
        ]
        scores = mean_probability(gold).flatten().cpu().split([len(targets[i]) + 1 for i in batch])
        found |= {index: each.tolist() for index, each in zip(batch, scores, strict=True)}
    return [found[index] for index in range(len(sources))]


@torch.inference_mode()
def word_alignments(
    model: Transformer, sources: Ids, targets: Ids, vocabulary: Vocabulary
) -> list[list[tuple[int, int]]]:
    """For each target word, the source word that the last layer but one attends to most.

    That layer, averaged over its heads, aligned best in Garg et al. (2019).
    """
    found: dict[int, list[tuple[int, int]]] = {}
    attention = model.decoder.layers[max(0, len(model.decoder.layers) - 2)].cross_attention
    for batch, inputs in _batches(model, sources, targets, vocabulary):
        with recording(attention) as calls:
            model(*inputs)
        for index, weights in zip(batch, calls[0].float().mean(1).cpu().numpy(), strict=True):
            keys, queries = map(_words_of_tokens, vocabulary, (sources[index], targets[index]))
            by_word = queries.T @ weights[: len(queries), : len(keys)] @ keys
            found[index] = [(int(row.argmax()), word) for word, row in enumerate(by_word)]
    return [found[index] for index in range(len(sources))]


def _words_of_tokens(codec: Codec, ids: Sequence[int]) -> np.ndarray:
    """[tokens, words]: 1 where a token is part of a word. Words are what spaces separate."""
    total = max(1, len(codec.decode(ids).split()))
    counts = [len(codec.decode(ids[: end + 1]).split()) for end in range(len(ids))]
    return np.eye(total)[np.clip(np.array(counts, np.int64) - 1, 0, total - 1)]


def _batches(
    model: Transformer, sources: Ids, targets: Ids, vocabulary: Vocabulary
) -> Iterator[tuple[list[int], tuple[Tensor, Layout, Tensor, Layout]]]:
    source = Sentences.from_lists(sources, vocabulary.source.eos_id)
    target = Sentences.from_lists(targets, vocabulary.target.eos_id)
    widths: Ints = np.maximum(source.lengths(), target.lengths())
    order = np.argsort(widths, kind="stable")
    for rows in cut_sorted(widths[order], _BATCH_TOKENS):
        packed = [pack(*side.gather(order[rows]), model.device) for side in (source, target)]
        yield order[rows].tolist(), (*packed[0], *packed[1])
