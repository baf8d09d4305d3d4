# This is how fairseq's README trains on IWSLT14. It names no end, so the epochs are a rule of thumb.
optim:
  lr: 0.0005
  warmup_steps: 4000
  eps: 1.0e-8
  weight_decay: 0.0001
train:
  max_epochs: 60
  tokens_per_update: 4096
  validate_every: 1000
  save_every: 1000
