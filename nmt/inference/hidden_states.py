"""Record what each layer of a model makes of given sentence pairs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nmt.inference.forced_decoding import Ids, Packed, batches_of_pairs
from nmt.model.transformer import Transformer
from nmt.tokenizers.base import Vocabulary


@dataclass(frozen=True, eq=False)
class HiddenStates:
    """These are one sentence pair's states after each layer, from the lowest up.

    The top layer's are the stack's result, so they have passed any final norm.
    """

    encoder: Tensor  # [layers, source tokens, d_model]
    decoder: Tensor  # [layers, target tokens, d_model] has the state that predicts each token.
    source_tokens: list[str]  # These are the pieces, with any language token and the end.
    target_tokens: list[str]
    target_ids: Tensor  # [target tokens]


def hidden_states(
    model: Transformer, vocabulary: Vocabulary, sources: Ids, targets: Ids
) -> list[HiddenStates]:
    found: dict[int, HiddenStates] = {}
    for batch, source, target in batches_of_pairs(model, sources, targets):
        encoder, decoder = _states_by_layer(model, source, target)
        source_lengths = [len(sources[index]) + 1 for index in batch]
        target_lengths = [len(targets[index]) + 1 for index in batch]
        for index, own_encoder, own_decoder, source_ids, target_ids in zip(
            batch,
            encoder.split(source_lengths, dim=1),
            decoder.split(target_lengths, dim=1),
            source[0].split(source_lengths),
            target[0].split(target_lengths),
            strict=True,
        ):
            # The copies let a caller keep or save one pair's states without its whole batch.
            found[index] = HiddenStates(
                own_encoder.clone(),
                own_decoder.clone(),
                vocabulary.source.pieces((source_ids % vocabulary.source.size).tolist()),
                vocabulary.target.pieces(target_ids.tolist()),
                target_ids.clone(),
            )
    return [found[index] for index in range(len(sources))]


def _states_by_layer(model: Transformer, source: Packed, target: Packed) -> tuple[Tensor, Tensor]:
    """Return both stacks' states as [layers, tokens, d_model].

    The layouts do the recording, since hooks would also catch the passes of other threads.
    """
    encoder: list[Tensor] = []
    decoder: list[Tensor] = []

    def recording(states: list[Tensor]) -> Callable[..., Tensor]:
        def run_layer(layer: Callable[..., Tensor], *arguments: object) -> Tensor:
            states.append(layer(*arguments))
            return states[-1]

        return run_layer

    of_source = replace(source[1], run_layer=recording(encoder))
    of_target = replace(target[1], run_layer=recording(decoder))
    output = model(source[0], of_source, target[0], of_target)
    encoder[-1], decoder[-1] = output.encoder_states, output.decoder_states
    return torch.stack(encoder), torch.stack(decoder)
