"""Map nmt's weights to fairseq's names, which most of transformers' translation models share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from nmt.errors import NmtError
from nmt.model.config import ModelConfig
from nmt.model.transformer import Transformer
from nmt.tokenizers.base import Vocabulary

ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "swish": "swish",
    "silu": "swish",
}
DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")
# This maps nmt's modules to fairseq's. Where fairseq has several, nmt stacks them by rows.
_MODULES = {
    "self_attention.query_key_value": [f"self_attn.{part}_proj" for part in "qkv"],
    "self_attention.output": ["self_attn.out_proj"],
    "around_self_attention.norm": ["self_attn_layer_norm"],
    "cross_attention.query": ["encoder_attn.q_proj"],
    "cross_attention.key_value": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
    "cross_attention.output": ["encoder_attn.out_proj"],
    "around_cross_attention.norm": ["encoder_attn_layer_norm"],
    "feed_forward.inner": ["fc1"],
    "feed_forward.output": ["fc2"],
    "around_feed_forward.norm": ["final_layer_norm"],
    "final_norm": ["layer_norm"],
    "embedding_norm": ["layernorm_embedding"],
}
SOURCE, TARGET, OUTPUT, OUTPUT_BIAS = (
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    "decoder.output_projection.weight",
    "final_logits_bias",
)
_WHOLE = {
    "embeddings.shared": SOURCE,
    "embeddings.source": SOURCE,
    "embeddings.target": TARGET,
    "embeddings.output": OUTPUT,
    "output_bias": OUTPUT_BIAS,
    "encoder.positions.table": "encoder.embed_positions.weight",
    "decoder.positions.table": "decoder.embed_positions.weight",
}


def their_names(ours: str) -> list[str]:
    if ours in _WHOLE:
        return [_WHOLE[ours]]
    module, _, kind = ours.rpartition(".")
    ending = next(name for name in _MODULES if module.endswith(f".{name}"))
    return [f"{module.removesuffix(ending)}{name}.{kind}" for name in _MODULES[ending]]


def tying_of(weights: Mapping[str, Tensor]) -> str:
    """Tell which embeddings are tied from their values, since a stored setting may disagree."""
    is_joint = weights[SOURCE].equal(weights[TARGET])
    if weights[TARGET].equal(weights[OUTPUT]):
        return "all" if is_joint else "target"
    return "inputs" if is_joint else "none"


def to_ours(
    theirs: dict[str, Tensor],
    config: ModelConfig,
    path: Path,
    their_names: Callable[[str], list[str]] = their_names,
) -> dict[str, Tensor]:
    """Rename the weights for nmt. Refuse any left over, since it would have changed the output.

    The weights are taken out of `theirs` one by one, so that none is in memory twice.
    """
    with torch.device("meta"):
        expected = Transformer(config).state_dict()
    used = {name for ours in expected for name in their_names(ours)} | {TARGET, OUTPUT}
    if extra := sorted(theirs.keys() - used):
        raise cannot_represent(path, f"weights such as {extra[0]}")
    if missing := sorted(used - theirs.keys()):
        raise cannot_represent(path, f"no {missing[0]}")
    weights = {}
    for ours, template in expected.items():
        names = their_names(ours)
        shape = (len(template) // len(names), *template.shape[1:])
        for name in names:
            if tuple(theirs[name].shape) != shape:
                raise cannot_represent(path, f"{name} of {tuple(theirs[name].shape)}, not {shape}")
        parts = [theirs.pop(name).detach() for name in names]
        weights[ours] = torch.cat(parts) if parts[1:] else parts[0]
    return weights


def cannot_represent(path: Path, what: str) -> NmtError:
    return NmtError(
        f"{path} has {what}. nmt's Transformer cannot represent that, so nothing was imported."
    )


class Imported(NamedTuple):
    """This holds a converted model until it is written to a model folder."""

    config: ModelConfig
    vocabulary: Vocabulary
    weights: dict[str, Tensor]
