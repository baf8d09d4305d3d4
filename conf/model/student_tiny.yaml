# This student suits tens of thousands of pairs. Search runs the decoder once for every token and
# the encoder only once, so students keep the encoder deep and the decoder shallow.
defaults:
  - transformer_tiny
  - _self_
decoder_layers: 1
