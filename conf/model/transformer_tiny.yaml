# This model suits tens of thousands of pairs, and a CPU.
family: transformer_tiny
encoder_layers: 4
decoder_layers: 4
d_model: 128
d_ff: 256
heads: 4
