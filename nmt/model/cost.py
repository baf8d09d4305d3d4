"""Count the arithmetic of training."""

import numpy as np

from nmt.data.tokens import Ints
from nmt.model.config import ModelConfig


def training_flops(config: ModelConfig, source_lengths: Ints, target_lengths: Ints) -> float:
    """Of the matrix products for these pairs, forward and backward, without padding."""
    shape = config.architecture
    source, target = source_lengths.astype(np.float64), target_lengths.astype(np.float64)
    # Multiply-adds: for a pair of positions in attention, and for a token in the linear layers.
    per_pair = shape.heads * (shape.key_width + shape.value_width)
    asking = answering = shape.d_model * per_pair  # Query and output; key and value.
    encoder_ff, decoder_ff = (
        2 * shape.d_model * (d or shape.d_ff) for d in (None, shape.decoder_d_ff)
    )

    encoder = source.sum() * (asking + answering + encoder_ff) + source @ source * per_pair
    decoder = target.sum() * (2 * asking + answering + decoder_ff) + source.sum() * answering
    decoder += target @ (target + source) * per_pair
    output = target.sum() * shape.d_model * config.tokens.target_vocab_size
    forward = shape.encoder_layers * encoder + shape.decoder_layers * decoder + output
    return float(3 * 2 * forward)  # The backward pass costs twice the forward pass.
