# This student suits some hundred thousand pairs.
defaults:
  - transformer_small
  - _self_
decoder_layers: 2
