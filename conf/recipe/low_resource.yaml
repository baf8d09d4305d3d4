# This recipe keeps `fast` from overfitting a few thousand to a few tens of thousands of pairs.
# Its dropout and its number of epochs come from the corpus: see conf/corpus/_default.yaml.
defaults:
  - fast
  - _self_
train:
  both_ways_share: 0.33
for_size:
  0:
    train:
      criterion: rdrop
      label_smoothing: 0.2
    for_model:
      transformer_tiny:
        optim:
          weight_decay: 0.3
        train:
          tokens_per_update: 1500
  10000:
    train:
      validate_every: 1500
    for_model:
      transformer_tiny:
        optim:
          # At the rate of `fast`, the embeddings grow until they drown the positions.
          lr: 0.003
          muon_lr: 0.015
          weight_decay: 0.1
        train:
          tokens_per_update: 3000
