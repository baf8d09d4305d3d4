"""Record a model's attention weights, from outside the model."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from nmt.decoding.beams import Request
from nmt.decoding.lines import LineTranslator
from nmt.errors import NmtError, suggest
from nmt.model.layers import MultiHeadAttention
from nmt.model.layout import pack
from nmt.model.recording import recording


@dataclass(frozen=True)
class AttentionMap:
    kind: str  # encoder, decoder or cross
    queries: list[str]
    keys: list[str]
    weights: np.ndarray  # [layers, heads, queries, keys]; each row sums to 1.
    layers: list[int]  # Numbered from 1.
    heads: list[int]

    def select(self, layers: Sequence[int], heads: Sequence[int]) -> "AttentionMap":
        """Only these layers and heads. An empty choice means all."""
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
        """The maps in which `token` is a query, each with the last row that it has there."""
        found = [(each, i) for each in self.maps for i, q in enumerate(each.queries) if q == token]
        if not found:
            tokens = {query for each in self.maps for query in each.queries}
            raise NmtError(f"{token!r} is not one token of this sentence. {suggest(token, tokens)}")
        return list({each.kind: (each, row) for each, row in found}.values())


def record_attention(
    translator: LineTranslator, source: str, target: str | None
) -> SentenceAttention:
    """For `source` with the given `target`, or else with the model's own translation."""
    model, (source_codec, target_codec) = translator.models[0], translator.vocabulary
    (source_ids,) = source_codec.encode([source_codec.in_own_form(source.strip())])
    limit = translator.longest_input
    if not 0 < len(source_ids) <= limit:
        raise NmtError(f"The sentence has {len(source_ids)} tokens. Give one with 1 to {limit}.")
    if target is None:
        target_ids = translator.search_all([Request(source_ids)])[0][0].ids
        target = target_codec.finish(target_codec.decode(target_ids), source)
    elif (
        len(target_ids := target_codec.encode([target])[0])
        >= model.config.architecture.max_positions
    ):
        raise NmtError("The target is longer than model.max_positions. Give a shorter one.")
    source_ids, target_ids = [*source_ids, source_codec.eos_id], [*target_ids, target_codec.eos_id]

    source_tokens, target_tokens = (
        source_codec.labels(source_ids),
        target_codec.labels(target_ids),
    )
    # A decoder position is named after the token that it predicts when it asks, and after the
    # token that it was given when it is attended to.
    kinds: dict[str, tuple[list[str], list[str], list[MultiHeadAttention]]] = {
        "encoder": (source_tokens, source_tokens, [x.self_attention for x in model.encoder.layers]),
        "decoder": (
            target_tokens,
            ["<s>", *target_tokens[:-1]],
            [x.self_attention for x in model.decoder.layers],
        ),
        "cross": (target_tokens, source_tokens, [x.cross_attention for x in model.decoder.layers]),
    }
    with contextlib.ExitStack() as stack, torch.inference_mode():
        recorded = {
            kind: [stack.enter_context(recording(module)) for module in modules]
            for kind, (_, _, modules) in kinds.items()
        }
        for_source, for_target = (
            pack(np.array(ids), np.array([len(ids)]), model.device)
            for ids in (source_ids, target_ids)
        )
        model(*for_source, *for_target)

    maps = []
    for kind, (queries, keys, _) in kinds.items():
        weights = torch.cat([calls[0] for calls in recorded[kind]]).cpu().numpy()
        layers, heads = (list(range(1, size + 1)) for size in weights.shape[:2])
        maps.append(AttentionMap(kind, queries, keys, weights, layers, heads))
    return SentenceAttention(source, target, maps)
