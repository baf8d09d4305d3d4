# The paper's constituency parser. All that it does not name is as in the base model.
family: transformer_parser
encoder_layers: 4
decoder_layers: 4
d_model: 1024
