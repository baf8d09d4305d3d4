"""Record a sentence's attention weights by layer and head."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from nmt import limits
from nmt.errors import NmtError, suggest
from nmt.inference.forced_decoding import attention_modules
from nmt.inference.options import Options
from nmt.inference.translator import Translator
from nmt.model.attention import CrossAttention, SelfAttention
from nmt.model.attention_backends import RecordedAttention
from nmt.model.layout import pack_sentences
from nmt.search.beams import Request
from nmt.search.engine import longest_sentence


@dataclass(frozen=True)
class AttentionMap:
    kind: str  # The kind is encoder, decoder or cross.
    queries: list[str]
    keys: list[str]
    weights: np.ndarray  # [layers, heads, queries, keys]; each row sums to 1.
    layers: list[int]  # Layers and heads are numbered from 1.
    heads: list[int]

    def select(self, layers: Sequence[int], heads: Sequence[int]) -> "AttentionMap":
        """Return a map with only these layers and heads. An empty choice means all."""
        for name, chosen, present in (("layer", layers, self.layers), ("head", heads, self.heads)):
            if missing := set(chosen) - set(present):
                raise NmtError(
                    f"{self.kind.capitalize()} attention has no {name} {min(missing)}. "
                    f"Choose from 1 to {len(present)}."
                )
        layers, heads = sorted(set(layers or self.layers)), sorted(set(heads or self.heads))
        weights = self.weights[np.ix_([n - 1 for n in layers], [n - 1 for n in heads])]
        return AttentionMap(self.kind, self.queries, self.keys, weights, layers, heads)


@dataclass(frozen=True)
class SentenceAttention:
    source: str
    target: str
    maps: list[AttentionMap]

    def focused_on(self, token: str) -> list[tuple[AttentionMap, int]]:
        """Return the maps in which `token` is a query, each with the token's last row there."""
        found = [(each, i) for each in self.maps for i, q in enumerate(each.queries) if q == token]
        if not found:
            tokens = {query for each in self.maps for query in each.queries}
            raise NmtError(f"{token!r} is not one token of this sentence. {suggest(token, tokens)}")
        return list({each.kind: (each, row) for each, row in found}.values())


@torch.inference_mode()
def record_attention(
    translator: Translator, options: Options, source: str, target: str | None
) -> SentenceAttention:
    """Record the attention for `source` and `target`, or else for the model's own translation."""
    model, (source_side, target_side) = translator.models[0], translator.vocabulary
    if model.factors:
        raise NmtError("Attention cannot be drawn for a model with source factors.")
    (source_ids,) = source_side.encode([source_side.in_own_form(source.strip())])
    leading = options.languages.leading
    limit = min(limits.ATTENTION_TOKENS, longest_sentence([model]) - max(map(len, leading)))
    _check_length("sentence", len(source_ids), limit)
    if target is None:
        target_ids = translator.search_all([Request(source_ids)], options)[0][0].ids
        target = target_side.finish(target_side.decode(target_ids), source)
    else:
        (target_ids,) = target_side.encode([target_side.in_own_form(target)])
        _check_length("target", max(1, len(target_ids)), limit)

    source_ids = translator.with_leading(source_ids, leading)
    target_ids = [*leading.target, *target_ids]
    recorded, inputs = RecordedAttention(set(model.modules())), list[object]()
    for ids in (source_ids, target_ids):
        packed, layout = pack_sentences([ids], target_side.eos_id, model.device)
        inputs += [packed, layout.with_backend(recorded)]
    model(*inputs)

    sources = source_side.labels([*source_ids, source_side.eos_id])
    targets = target_side.labels([*target_ids, target_side.eos_id])
    # As a query, a decoder position is named after the token that it predicts. As a key, it is
    # named after the token that it was given.
    kinds = {
        "encoder": (sources, sources, attention_modules(model.encoder, SelfAttention)),
        "decoder": (
            targets,
            ["<s>", *targets[:-1]],
            attention_modules(model.decoder, SelfAttention),
        ),
        "cross": (targets, sources, attention_modules(model.decoder, CrossAttention)),
    }
    maps = []
    for kind, (queries, keys, modules) in kinds.items():
        weights = torch.cat([recorded.weights[module] for module in modules]).cpu().numpy()
        layers, heads = (list(range(1, size + 1)) for size in weights.shape[:2])
        maps.append(AttentionMap(kind, queries, keys, weights, layers, heads))
    return SentenceAttention(source, target, maps)


def _check_length(name: str, tokens: int, limit: int) -> None:
    if not 0 < tokens <= limit:
        raise NmtError(f"The {name} has {tokens:,} tokens. Give one with 1 to {limit}.")
