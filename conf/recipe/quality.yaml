# The best model that a small corpus allows: `fast`, for longer and with more regularisation.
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
