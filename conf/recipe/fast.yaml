# Pre-norm, small updates and a rate that falls to zero give more quality for the same work.
# The number of epochs comes from the corpus: see conf/corpus/_default.yaml.
model:
  pre_norm: true
optim:
  lr: 0.001
  schedule: linear
  warmup_steps: 1000
  decay_from: 0.37
train:
  precision: fastest
  tokens_per_update: 8000
  log_every: 20
  validate_every: 500
  pick_lenpen: true
  save_every: 100
  min_save_minutes: 1

# Muon is used where it was measured to win. On a small corpus, the small model ties with Adam.
for_model:
  transformer_tiny:
    optim:
      name: muon
      lr: 0.01
      warmup_steps: 60
      weight_decay: 0.05
    train:
      tokens_per_update: 2000
      save_every: 25
      min_save_minutes: 1
  transformer_small:
    optim:
      lr: 0.002
    train:
      tokens_per_update: 4000
  transformer_big:
    optim:
      lr: 0.0005

# The tiny model cannot fit this much text in a few passes, so dropout would only slow it.
for_size:
  80000:
    for_model:
      transformer_tiny: &underfitting
        model:
          dropout: 0.0
        train:
          tokens_per_update: 4000
  200000:
    for_model:
      transformer_tiny: *underfitting
      transformer_small: &muon
        optim:
          name: muon
        for_optimizer:
          muon:
            optim:
              muon_lr: 0.015
              lr: 0.005
              warmup_steps: 60
              weight_decay: 0.05
      transformer_base: *muon
