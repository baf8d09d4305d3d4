"""These settings give the Transformer its shape. The defaults are the paper's base model."""

from dataclasses import dataclass
from typing import Literal

from nmt import limits
from nmt.config.validation import PartSettings, as_flat, setting
from nmt.errors import NmtError


@dataclass(frozen=True)
class Architecture:
    encoder_layers: int = setting(
        6, "Layers of the encoder, the paper's N.", ge=1, le=limits.LAYERS
    )
    decoder_layers: int = setting(
        6, "Layers of the decoder, the paper's N.", ge=1, le=limits.LAYERS
    )
    d_model: int = setting(512, "Width of embeddings and layer outputs.", ge=4, le=limits.WIDTH)
    d_ff: int = setting(
        2048, "Inner width of the feed-forward networks.", ge=1, le=limits.FEED_FORWARD_WIDTH
    )
    decoder_d_ff: int | None = setting(
        None, "The decoder's feed-forward width; null is d_ff.", ge=1, le=limits.FEED_FORWARD_WIDTH
    )
    heads: int = setting(8, "Attention heads.", ge=1, le=limits.HEADS)
    d_k: int | None = setting(
        None, "A head's key width; null is d_model / heads.", ge=1, le=limits.WIDTH
    )
    d_v: int | None = setting(
        None, "A head's value width; null is d_model / heads.", ge=1, le=limits.WIDTH
    )
    dropout: float = setting(0.1, "Dropout on sub-layer outputs and embeddings.", ge=0, lt=1)
    attention_dropout: float = setting(0.0, "Dropout on attention weights.", ge=0, lt=1)
    activation_dropout: float = setting(
        0.0, "Dropout inside the feed-forward networks.", ge=0, lt=1
    )
    activation: str = setting("relu", "The feed-forward networks' activation.", part="activation")
    feed_forward: str = setting("standard", "The feed-forward block.", part="feed_forward")
    encoder_layer: str = setting("standard", "The kind of encoder layer.", part="encoder_layer")
    decoder_layer: str = setting("standard", "The kind of decoder layer.", part="decoder_layer")
    norm: str = setting("layer_norm", "The kind of normalisation.", part="norm")
    pre_norm: bool = setting(False, "Normalise before each sub-layer, and at the top of a stack.")
    norm_eps: float = setting(1e-5, "The epsilon of normalisation.", gt=0)
    attention_bias: bool = setting(False, "Give the attention projections biases.")
    feed_forward_bias: bool = setting(True, "Give the feed-forward networks biases.")
    output_bias: bool = setting(False, "Give the output layer a bias.")
    tie_embeddings: Literal["all", "target", "inputs", "none"] = setting(
        "all",
        "Which embeddings share the output layer's matrix. With `inputs`, the source's and the "
        "target's share one of their own.",
    )
    scale_embeddings: bool = setting(True, "Multiply embeddings by sqrt(d_model).")
    scale_output: bool = setting(False, "Divide the decoder's output by sqrt(d_model).")
    embedding_norm: bool = setting(False, "Normalise the sum of embedding and position.")
    positions: str = setting(
        "sinusoidal",
        "How positions are encoded. `sinusoidal` is the paper's table. "
        "`halves` puts all sines before the cosines; "
        "`halves_inclusive` also ends at frequency 1/10000, as fairseq does. "
        "`relative` is T5's bias on attention.",
        part="positions",
    )
    position_offset: int = setting(
        0, "The table row of a sentence's first token.", ge=0, le=limits.POSITIONS
    )
    max_positions: int = setting(
        1024, "Tokens that one sentence may have.", ge=8, le=limits.POSITIONS
    )
    next_word: bool = setting(False, "Show a parser's decoder the word that it has reached.")
    source_factors: list[str] = setting(
        [], "Extra columns that hold a label for each word of the source, such as its class."
    )
    parts: PartSettings = setting({}, "A model part's own settings, as `model.parts.NAME.KEY`.")

    def __post_init__(self) -> None:
        if self.d_model % self.heads and not (self.d_k and self.d_v):
            raise NmtError(
                f"model.d_model ({self.d_model}) does not divide by model.heads ({self.heads}). "
                "Change one of them, or set model.d_k and model.d_v."
            )

    @property
    def key_width(self) -> int:
        return self.d_k or self.d_model // self.heads

    @property
    def value_width(self) -> int:
        return self.d_v or self.d_model // self.heads

    def structure(self) -> dict[str, object]:
        """Return the settings that give trained weights their meaning, which dropout does not."""
        widths = {"d_k": self.key_width, "d_v": self.value_width}
        values = as_flat(self) | widths
        return {f"model.{key}": value for key, value in values.items() if "dropout" not in key}
