"""A model folder's `config.json` holds all that defines the model besides its weights."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from nmt.config.sections.model import Architecture
from nmt.config.sections.search import SearchConfig
from nmt.config.sections.train import LanguageTokens
from nmt.config.settings import Config
from nmt.config.validation import Flat, flatten
from nmt.data.token_files import Ints
from nmt.errors import NmtError
from nmt.tokenizers.base import Vocabulary


@dataclass(frozen=True)
class TokenConfig:
    source_vocab_size: int
    target_vocab_size: int
    pad_id: int
    unk_id: int
    eos_id: int
    start_id: int | None  # The decoder gets this id first. None means a vector of zeros.
    # These two options copy the search of transformers, for models imported from it. The first
    # shares the banned tokens' probability among the others. The second gives log-probability 0 to
    # an end token that the length limit forces.
    renormalise: bool = False
    forced_end_is_free: bool = False
    # A multilingual model says here where its language tokens go.
    language_tokens: LanguageTokens | None = None
    # As in T5, this text precedes each source. {source} and {target} stand for the languages.
    prompt: str | None = None
    # Each of `model.source_factors` has the labels that training saw.
    factors: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Self:
        source, target = vocabulary
        return cls(
            source.size, target.size, target.pad_id, target.unk_id, target.eos_id, target.start_id
        )


@dataclass(frozen=True)
class Provenance:
    """This record tells the model card where a model comes from."""

    base_model: str | None = None  # This names the model that was imported.
    licence: str | None = None  # This is the base model's licence.
    # Each entry has the corpora and settings of one training run. The oldest comes first.
    training: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class ModelConfig:
    architecture: Architecture
    tokens: TokenConfig
    search: SearchConfig  # Translation with this model uses these defaults.
    source_lang: str | None = None  # A multilingual model has lists here, such as de,fr,cs.
    target_lang: str | None = None
    # If every training source began with a tag, this list holds those tags.
    source_tags: list[str] = field(default_factory=list)
    # This is true if many training sources had several sentences. Lines are then translated whole.
    reads_paragraphs: bool = False
    # A multilingual model lists the [source, target] of each direction that it was trained on.
    directions: list[list[str]] = field(default_factory=list)
    # A published multilingual model takes these languages unless it is asked for others.
    default_source: str | None = None
    default_target: str | None = None
    provenance: Provenance = field(default_factory=Provenance)

    def __post_init__(self) -> None:
        tokens = self.tokens
        for index in (tokens.pad_id, tokens.unk_id, tokens.eos_id, tokens.start_id or 0):
            if not 0 <= index < tokens.target_vocab_size:
                raise NmtError(f"the special id {index} lies outside the vocabulary")
        if any(len(each) != 2 for each in self.directions):
            raise NmtError("a direction is not a source and a target language")
        tying = self.architecture.tie_embeddings
        if tying in ("all", "inputs") and tokens.source_vocab_size != tokens.target_vocab_size:
            raise NmtError(
                f"model.tie_embeddings={tying} needs a joint vocabulary. Use target or none."
            )

    def inherited_settings(self) -> Flat:
        """Return the settings that a run or a translation inherits from this model."""
        values = {"model": asdict(self.architecture), "search": asdict(self.search)}
        return flatten(Config, values)


def training_flops(config: ModelConfig, source_lengths: Ints, target_lengths: Ints) -> float:
    """Count the FLOPs of these pairs' matrix products, forward and backward, without padding.

    The count covers one pass over the pairs, and treats a plug-in as the standard part.
    """
    shape = config.architecture
    source, target = source_lengths.astype(np.float64), target_lengths.astype(np.float64)
    # These count multiply-adds: per pair of positions in attention, per token in linear layers.
    per_pair = shape.heads * (shape.key_width + shape.value_width)
    query_output = key_value = shape.d_model * per_pair
    matrices = 3 if shape.feed_forward in ("gated", "swiglu", "geglu") else 2
    encoder_ff = matrices * shape.d_model * shape.d_ff
    decoder_ff = matrices * shape.d_model * (shape.decoder_d_ff or shape.d_ff)

    encoder = source.sum() * (query_output + key_value + encoder_ff) + source @ source * per_pair
    decoder = target.sum() * (2 * query_output + key_value + decoder_ff) + source.sum() * key_value
    decoder += target @ (target + source) * per_pair
    output = target.sum() * shape.d_model * config.tokens.target_vocab_size
    forward = shape.encoder_layers * encoder + shape.decoder_layers * decoder + output
    return float(3 * 2 * forward)  # The backward pass costs twice the forward pass.
