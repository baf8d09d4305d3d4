# This is the paper's big model.
family: transformer_big
encoder_layers: 6
decoder_layers: 6
d_model: 1024
d_ff: 4096
heads: 16
dropout: 0.3
