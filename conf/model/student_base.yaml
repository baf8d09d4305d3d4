# This student suits a million pairs and more.
defaults:
  - transformer_base
  - _self_
decoder_layers: 2
