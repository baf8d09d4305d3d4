"""Convert the settings and weights of T5, mT5 and MADLAD-400, for import and for export.

T5 does not divide attention scores by sqrt(d_k). So import multiplies the query weights by that,
export divides them again, and every attention back end serves T5 unchanged.
"""

import math
import re
from pathlib import Path
from typing import Any

from torch import Tensor

from nmt.config.sections.model import Architecture
from nmt.config.validation import build
from nmt.interop.weight_names import DROPOUTS, OUTPUT, cannot_represent, their_names, tying_of
from nmt.progress import Reporter
from nmt.registry import with_part_settings
from nmt.storage.records import Record
from nmt.text.directions import Direction
from nmt.text.languages import english_name

FIXED: dict[str, Any] = {
    "positions": "relative",
    "norm": "rms_norm",
    "pre_norm": True,
    "attention_bias": False,
    "feed_forward_bias": False,
    "output_bias": False,
    "scale_embeddings": False,
    "embedding_norm": False,
}
_ACTIVATIONS = {
    "relu": "relu",
    "gelu_python": "gelu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "silu": "swish",
}
# This maps nmt's modules to T5's within a block. {last} is the feed-forward network's index there.
_MODULES = {
    "self_attention.query_key_value": [f"0.SelfAttention.{part}" for part in "qkv"],
    "self_attention.output": ["0.SelfAttention.o"],
    "around_self_attention.norm": ["0.layer_norm"],
    "cross_attention.query": ["1.EncDecAttention.q"],
    "cross_attention.key_value": ["1.EncDecAttention.k", "1.EncDecAttention.v"],
    "cross_attention.output": ["1.EncDecAttention.o"],
    "around_cross_attention.norm": ["1.layer_norm"],
    "feed_forward.inner": ["{last}.DenseReluDense.{inner}"],
    "feed_forward.gated": ["{last}.DenseReluDense.wi_1"],
    "feed_forward.output": ["{last}.DenseReluDense.wo"],
    "around_feed_forward.norm": ["{last}.layer_norm"],
}
_OF_A_STACK = {
    "final_norm.weight": "final_layer_norm.weight",
    "positions.table": "block.0.layer.0.SelfAttention.relative_attention_bias.weight",
}
_PROMPT = "translate {} to {}:"
_NEVER_USED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


def names_in_t5(ours: str, shape: Architecture) -> list[str]:
    stack, _, rest = ours.partition(".")
    if stack == "embeddings":
        return their_names(ours)
    if rest in _OF_A_STACK:
        return [f"{stack}.{_OF_A_STACK[rest]}"]
    _, number, module = rest.removesuffix(".weight").split(".", 2)
    places = {
        "last": 1 if stack == "encoder" else 2,
        "inner": "wi" if shape.feed_forward == "standard" else "wi_0",
    }
    return [f"{stack}.block.{number}.layer.{n.format(**places)}.weight" for n in _MODULES[module]]


def read_architecture(settings: Record, weights: dict[str, Tensor], folder: Path) -> Architecture:
    """Return the architecture. In `weights`, scale the queries and drop an unused position bias."""
    is_t5 = settings["model_type"] == "t5"
    kind = settings.get("feed_forward_proj", "relu" if is_t5 else "gated-gelu")
    activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    if activation not in _ACTIVATIONS:
        raise cannot_represent(folder, f"the activation {activation}")
    # Before transformers 5, tying decided the scaling. From 5 on, a model always says it is tied.
    is_scaled = settings.get("scale_decoder_outputs", settings.get("tie_word_embeddings", True))
    values = FIXED | {
        "encoder_layers": settings["num_layers"],
        "decoder_layers": settings.get("num_decoder_layers") or settings["num_layers"],
        "d_model": settings["d_model"],
        "d_ff": settings["d_ff"],
        "heads": settings["num_heads"],
        "d_k": settings["d_kv"],
        "d_v": settings["d_kv"],
        **dict.fromkeys(DROPOUTS, settings.get("dropout_rate", 0.1)),
        "activation": _ACTIVATIONS[activation],
        "feed_forward": "gated" if kind.startswith("gated-") else "standard",
        "norm_eps": settings.get("layer_norm_epsilon", 1e-6),
        "tie_embeddings": tying_of(weights),
        "scale_output": bool(is_t5 and is_scaled),
        "max_positions": settings.get("n_positions", 512),
        "parts.relative.buckets": settings.get("relative_attention_num_buckets", 32),
        "parts.relative.max_distance": settings.get("relative_attention_max_distance", 128),
    }
    shape = build(Architecture, values, f"{folder}: ")
    weights.pop(_NEVER_USED, None)
    _scale_queries(weights, math.sqrt(shape.key_width))
    return shape


def _scale_queries(weights: dict[str, Tensor], factor: float) -> None:
    for name in weights:
        if name.endswith("Attention.q.weight"):
            weights[name] = weights[name] * factor


def translation_tasks(settings: Record) -> dict[Direction, dict[str, Any]]:
    """Return the directions that the model was trained on, each with its search settings."""
    tasks = (settings.get("task_specific_params") or {}).items()
    named = ((re.fullmatch(r"translation_(\w+)_to_(\w+)", name), own) for name, own in tasks)
    return {Direction(*found.groups()): own for found, own in named if found}


def prompt_of(settings: Record, folder: Path, reporter: Reporter) -> str:
    """Return the text that precedes each source. config.json may give a `prefix`, also per task."""
    tasks = translation_tasks(settings)
    prefixes = {direction: own.get("prefix") for direction, own in tasks.items()}
    unusual = {
        direction: prefix.strip()
        for direction, prefix in prefixes.items()
        if prefix and prefix.strip() != _PROMPT.format(*map(english_name, direction))
    }
    if own := (settings.get("prefix") or "").strip():
        return own
    if unusual and len(tasks) == 1:
        return next(iter(unusual.values()))
    for direction, prefix in unusual.items():
        reporter.warn(
            f"{folder} sets the prefix {prefix!r} for {direction}, but nmt has one prompt for all "
            "directions. To change it, edit tokens.prompt in the new config.json."
        )
    return _PROMPT.format("{source}", "{target}")


def to_theirs(
    ours: dict[str, Tensor], shape: Architecture
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the weights under T5's names, and the settings for config.json."""
    weights: dict[str, Tensor] = {}
    for name, tensor in ours.items():
        names = ["shared.weight"] if name == "embeddings.shared" else names_in_t5(name, shape)
        weights |= dict(zip(names, tensor.chunk(len(names)), strict=True))
    _scale_queries(weights, 1 / math.sqrt(shape.key_width))
    if is_untied := OUTPUT in weights:
        weights["lm_head.weight"] = weights.pop(OUTPUT)
    # Releases before 5 scale the output of every tied model, and of no other.
    if shape.scale_output == is_untied:
        gain = "decoder.final_layer_norm.weight"
        weights[gain] = weights[gain] * math.sqrt(shape.d_model) ** (-1 if is_untied else 1)

    own_activation = {"swiglu": "swish", "geglu": "gelu"}.get(shape.feed_forward)
    activation = {v: k for k, v in _ACTIVATIONS.items()}[own_activation or shape.activation]
    kind = activation if shape.feed_forward == "standard" else f"gated-{activation}"
    # In transformers, gated-gelu is the approximate GELU, and gated-gelu_python is the exact one.
    kind = {"gated-gelu_new": "gated-gelu", "gated-gelu": "gated-gelu_python"}.get(kind, kind)
    relative = with_part_settings(shape).parts["relative"]
    return weights, {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        "vocab_size": len(weights["shared.weight"]),
        "num_layers": shape.encoder_layers,
        "num_decoder_layers": shape.decoder_layers,
        "d_model": shape.d_model,
        "d_ff": shape.d_ff,
        "num_heads": shape.heads,
        "d_kv": shape.key_width,
        "dropout_rate": shape.dropout,
        "feed_forward_proj": kind,
        "layer_norm_epsilon": shape.norm_eps,
        "tie_word_embeddings": not is_untied,
        "n_positions": shape.max_positions,
        "relative_attention_num_buckets": relative["buckets"],
        "relative_attention_max_distance": relative["max_distance"],
    }
