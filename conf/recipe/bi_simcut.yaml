# Bi-SimCut (Gao et al., 2022) trains with SimCut, first both ways and then in the real direction.
# Its authors restart the optimizer between the two, and name no ends. Here one schedule spans both.
defaults:
  - iwslt
  - _self_
train:
  criterion: simcut
  max_epochs: 200
  both_ways_share: 0.7
