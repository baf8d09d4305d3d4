# This is the paper's base model, which is also what the settings default to. It spells out the
# decoder's layers, so that naming it overrules the fewer that nmt picks for a large corpus.
family: transformer_base
decoder_layers: 6
