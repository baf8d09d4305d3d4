# To get the best model from a small corpus, this recipe runs `fast` longer and regularises more.
defaults:
  - fast
  - _self_
model:
  dropout: 0.25
  activation_dropout: 0.1
train:
  max_epochs: 31
for_model:
  transformer_tiny:
    optim:
      lr: 0.008
      muon_lr: 0.015
      warmup_steps: 100
      weight_decay: 0.15
    train:
      tokens_per_update: 3000
      save_every: 100
      min_save_minutes: 1
  transformer_mini:
    model:
      dropout: 0.2
    optim:
      lr: 0.004
      muon_lr: 0.01
      weight_decay: 0.2
    train:
      max_epochs: 40
      tokens_per_update: 5000
      criterion: rdrop
      label_smoothing: 0.2
      both_ways_share: 0.25
# With this much text the tiny model underfits, and so gains nothing from R-Drop. A wider one does.
for_size:
  10000:
    presets: {model: transformer_mini}
  80000: {}
