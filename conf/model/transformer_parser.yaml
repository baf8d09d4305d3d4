# This is the paper's constituency parser. Its other values are the base model's.
family: transformer_parser
encoder_layers: 4
decoder_layers: 4
d_model: 1024
