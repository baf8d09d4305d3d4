# This is the tiny model at twice the width, for a long run on tens of thousands of pairs.
defaults:
  - transformer_tiny
  - _self_
d_model: 256
d_ff: 512
