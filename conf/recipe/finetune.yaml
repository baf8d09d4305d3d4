# Adapt a trained model without undoing it: Adam at a low rate, for a few passes.
optim:
  lr: 0.0002
  schedule: linear
  warmup_steps: 100
  clip_norm: 1.0
train:
  max_epochs: 3
  tokens_per_update: 2000
  log_every: 20
  validate_every: 250
  save_every: 50
