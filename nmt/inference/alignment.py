"""Estimate how much of each word of a translation comes from each word of its source.

The figures come from cross-attention. Which heads align well differs from model to model. Some do
at the step that writes a token, and others only at the next, which reads it (Chen et al., 2020).
So every head at both steps gets a vote, weighted by how far it agrees with the mean of all.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from rapidfuzz.distance import Levenshtein

from nmt.inference.forced_decoding import Ids, attention_modules, batches_of_pairs
from nmt.model.attention import CrossAttention
from nmt.model.attention_backends import RecordedAttention
from nmt.model.transformer import Transformer
from nmt.search.engine import longest_sentence
from nmt.text.words import Span, word_spans
from nmt.tokenizers.base import Tokenizer, Vocabulary
from nmt.tokenizers.language_tokens import LeadingIds

_BALANCING_ROUNDS = 3
_SHARPNESS = 8  # A head's vote is its agreement raised to this power.
_UNLIKE = 0.05  # Attention between a word and a punctuation mark is multiplied by this factor.


class SentencePair(NamedTuple):
    source: str
    source_words: Sequence[Span]
    target: str
    target_words: Sequence[Span]


def word_links(
    model: Transformer,
    vocabulary: Vocabulary,
    leading: LeadingIds,
    texts: Sequence[tuple[str, str]],
    ids: tuple[Ids, Ids],
) -> list[list[tuple[int, int]]]:
    """Return (source word, target word) for each target word. Here, only spaces separate words."""
    pairs = []
    for source, target in texts:
        tags_end = len(source) - len(vocabulary.source.split_tag(source)[1] or source)
        source_words = [word for word in word_spans(source) if word.start >= tags_end]
        pairs.append(SentencePair(source, source_words, target, word_spans(target)))
    return list(map(_links, pairs, soft_alignments(model, vocabulary, leading, pairs, ids)))


def _links(pair: SentencePair, weights: np.ndarray) -> list[tuple[int, int]]:
    """Add up the weights of all that lies between two spaces, and link the strongest."""
    if not weights.size:
        return []
    sources, targets = (
        _overlaps(words, [stretch.span() for stretch in re.finditer(r"\S+", text)])
        for text, words in ((pair.source, pair.source_words), (pair.target, pair.target_words))
    )
    # Each word counts by its length, so that a full stop does not outvote the word before it.
    by_word = (targets * np.diff(pair.target_words)).T @ weights @ sources
    return [(int(row.argmax()), word) for word, row in enumerate(by_word)]


@torch.inference_mode()
def soft_alignments(
    model: Transformer,
    vocabulary: Vocabulary,
    leading: LeadingIds,
    pairs: Sequence[SentencePair],
    ids: tuple[Ids, Ids] | None = None,
) -> list[np.ndarray]:
    """Return weights [target words, source words] for each pair. Each row sums to 1.

    `ids` holds the tokens of the sources and of the targets, where a search has chosen them.
    """
    source, target = vocabulary
    source_ids, target_ids = ids or (
        source.encode([source.in_own_form(pair.source) for pair in pairs]),
        target.encode([target.in_own_form(pair.target) for pair in pairs]),
    )
    room = longest_sentence([model]) - max(map(len, leading))
    fitting = [
        index
        for index, (pair, *own) in enumerate(zip(pairs, source_ids, target_ids, strict=True))
        if pair.source_words and pair.target_words and max(map(len, own)) <= room
    ]
    inputs = [[*leading.source, *source_ids[index]] for index in fitting]
    outputs = [[*leading.target, *target_ids[index]] for index in fitting]

    modules = attention_modules(model.decoder, CrossAttention)
    found: dict[int, np.ndarray] = {}
    for batch, packed_source, (tokens, layout) in batches_of_pairs(model, inputs, outputs):
        recorded = RecordedAttention(modules)
        model(*packed_source, tokens, layout.with_backend(recorded))
        layers = [recorded.weights.pop(module).float().cpu() for module in modules]
        attention = torch.cat(layers, dim=1).numpy()  # [pairs, all heads, queries, keys]
        for index, weights in zip((fitting[row] for row in batch), attention, strict=True):
            pair = pairs[index]
            keys = words_of_tokens(source, source_ids[index], pair.source, pair.source_words)
            queries = words_of_tokens(target, target_ids[index], pair.target, pair.target_words)
            of_text = weights[:, len(leading.target) :, len(leading.source) :]
            by_source_word = of_text[:, : len(queries) + 1, : len(keys)] @ keys
            writing, reading = queries.T @ by_source_word[:, :-1], queries.T @ by_source_word[:, 1:]
            found[index] = _voted(writing, reading, pair)
    return [found[i] if i in found else along_the_diagonal(pair) for i, pair in enumerate(pairs)]


def along_the_diagonal(pair: SentencePair) -> np.ndarray:
    """Align each word to the same relative place, as a fallback that needs no model."""
    rows, columns = len(pair.target_words), len(pair.source_words)
    weights = np.zeros((rows, columns), np.float32)
    if weights.size:
        weights[np.arange(rows), ((np.arange(rows) + 0.5) * columns / rows).astype(int)] = 1
    return weights


def _voted(writing: np.ndarray, reading: np.ndarray, pair: SentencePair) -> np.ndarray:
    """Combine the heads by a weighted vote. Both arrays are [heads, target words, source words]."""
    is_source_word = np.array([pair.source[start].isalnum() for start, _ in pair.source_words])
    is_target_word = np.array([pair.target[start].isalnum() for start, _ in pair.target_words])
    likeness = np.where(is_target_word[:, None] == is_source_word, 1, _UNLIKE).astype(np.float32)
    heads = (np.concatenate([writing, reading]) + 1e-9) * likeness
    mean = _balanced(heads[: len(writing)].mean(0))
    heads /= heads.sum(2, keepdims=True)
    agreement = (heads * mean).sum((1, 2))
    return _balanced(np.tensordot((agreement / agreement.max()) ** _SHARPNESS, heads, 1))


def _balanced(weights: np.ndarray) -> np.ndarray:
    """Apply Sinkhorn's scaling, so that no full stop or long word draws all the attention."""
    weights = weights / weights.sum(1, keepdims=True)
    for _ in range(_BALANCING_ROUNDS):
        weights /= weights.sum(0, keepdims=True)
        weights /= weights.sum(1, keepdims=True)
    return weights


def words_of_tokens(
    tokenizer: Tokenizer, ids: Sequence[int], text: str, words: Sequence[Span]
) -> np.ndarray:
    """Return [tokens, words], with 1 where a token spells a part of a word of `text`."""
    decoded = tokenizer.decode(ids)
    # A tokenizer may normalise the text, or write <unk>, so offsets are carried over by a diff.
    in_text = np.full(len(decoded) + 1, len(text))
    for block in Levenshtein.opcodes(decoded, text):
        in_text[block.src_start : block.src_end] = np.linspace(
            block.dest_start, block.dest_end, block.src_end - block.src_start, endpoint=False
        )
    lengths = [len(tokenizer.decode(ids[:count])) for count in range(len(ids) + 1)]
    edges = in_text[np.minimum(lengths, len(decoded))]
    return _overlaps(np.stack([edges[:-1], edges[1:]], 1), words)


def _overlaps(rows: ArrayLike, columns: ArrayLike) -> np.ndarray:
    """Return [rows, columns], with 1 where the row's span and the column's overlap."""
    starts, ends = np.reshape(rows, (-1, 2)).T[..., None]
    other_starts, other_ends = np.reshape(columns, (-1, 2)).T
    return ((starts < other_ends) & (ends > other_starts)).astype(np.float32)
