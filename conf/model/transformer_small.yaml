# This model suits some hundred thousand pairs.
family: transformer_small
encoder_layers: 6
decoder_layers: 6
d_model: 256
d_ff: 1024
heads: 4
