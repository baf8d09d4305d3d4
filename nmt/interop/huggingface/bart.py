"""Import the families that kept fairseq's layers: Marian, Pegasus, M2M100 with NLLB, and mBART."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nmt.config.sections.model import Architecture
from nmt.config.validation import build
from nmt.interop.weight_names import (
    ACTIVATIONS,
    DROPOUTS,
    OUTPUT,
    OUTPUT_BIAS,
    cannot_represent,
    tying_of,
)
from nmt.model.positions import sinusoids
from nmt.storage.records import Record

SIZES = ("encoder_layers", "decoder_layers", "d_model")  # nmt has the same names for these.
TABLES = ("encoder.embed_positions.weight", "decoder.embed_positions.weight")
# Each family's code fixes these values, whatever its settings say.
FIXED: dict[str, dict[str, Any]] = {
    "marian": {"positions": "halves"},
    "pegasus": {"positions": "halves", "pre_norm": True},
    "m2m_100": {
        "positions": "halves_inclusive",
        "position_offset": 2,
        "pre_norm": True,
        "output_bias": False,
    },
    "mbart": {
        "positions": "learned",
        "position_offset": 2,
        "pre_norm": True,
        "embedding_norm": True,
    },
}


def read_architecture(settings: Record, weights: dict[str, Tensor], folder: Path) -> Architecture:
    """Return the architecture, and add or delete biases and position tables in `weights` to fit."""
    family = settings["model_type"]
    is_m2m = family == "m2m_100"
    activation = settings.get("activation_function", "relu" if is_m2m else "gelu")
    if activation not in ACTIVATIONS:
        raise cannot_represent(folder, f"the activation {activation}")
    if settings["encoder_attention_heads"] != settings["decoder_attention_heads"]:
        raise cannot_represent(folder, "encoder_attention_heads unlike decoder_attention_heads")
    if is_m2m and settings.get("pad_token_id", 1) != 1:
        raise cannot_represent(folder, "positions that follow another pad_token_id than 1")
    encoder_ff, decoder_ff = settings["encoder_ffn_dim"], settings["decoder_ffn_dim"]
    values: dict[str, Any] = {key: settings[key] for key in SIZES} | {
        **{key: settings[key] for key in DROPOUTS if key in settings},
        "d_ff": encoder_ff,
        "decoder_d_ff": None if decoder_ff == encoder_ff else decoder_ff,
        "heads": settings["encoder_attention_heads"],
        "activation": ACTIVATIONS[activation],
        "attention_bias": True,
        "output_bias": True,
        "tie_embeddings": tying_of(weights),
        "scale_embeddings": settings.get("scale_embedding", is_m2m),
        "max_positions": settings.get("max_position_embeddings", 1024),
        **FIXED[family],
    }
    shape = build(Architecture, values, f"{folder}: ")
    if shape.output_bias:
        zeros = torch.zeros_like(weights[OUTPUT][:, 0])
        weights[OUTPUT_BIAS] = weights.get(OUTPUT_BIAS, zeros).flatten().to(zeros.dtype)
    if shape.positions == "learned":
        return shape
    if shape.positions == "halves" and _has_own_table(shape, weights):
        return build(Architecture, values | {"positions": "learned"})
    for name in [name for name in weights if ".embed_positions." in name]:
        del weights[name]
    return shape


def _has_own_table(shape: Architecture, weights: dict[str, Tensor]) -> bool:
    """Detect a position table that is unusual, as after rounding. transformers would use it."""
    usual = sinusoids(shape.max_positions, shape.d_model, "halves")
    tables = [weights[name].float() for name in TABLES if name in weights]
    return any(t.shape != usual.shape or not t.allclose(usual, atol=1e-5) for t in tables)
