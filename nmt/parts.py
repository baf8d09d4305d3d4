"""Plug-ins build on these names. They are public, and docs/reference/parts.md describes them."""

from nmt.config.sections.model import Architecture
from nmt.config.sections.optim import OptimConfig
from nmt.config.sections.score import ScoreConfig
from nmt.inference.plugin_processors import Pieces
from nmt.model.attention import CrossAttention, SelfAttention
from nmt.model.attention_backends import KeysValues
from nmt.model.kv_cache import KVCache
from nmt.model.layers import (
    DecoderLayer,
    EncoderLayer,
    FeedForward,
    Residual,
    make_activation,
    make_feed_forward,
    make_norm,
)
from nmt.model.layout import Layout
from nmt.model.output import Output, add_term
from nmt.scoring.metric import Metric, Texts
from nmt.training.batches import Batch
from nmt.training.criteria import Forward, cross_entropy

__all__ = [
    "Architecture",
    "Batch",
    "CrossAttention",
    "DecoderLayer",
    "EncoderLayer",
    "FeedForward",
    "Forward",
    "KVCache",
    "KeysValues",
    "Layout",
    "Metric",
    "OptimConfig",
    "Output",
    "Pieces",
    "Residual",
    "ScoreConfig",
    "SelfAttention",
    "Texts",
    "add_term",
    "cross_entropy",
    "make_activation",
    "make_feed_forward",
    "make_norm",
]
