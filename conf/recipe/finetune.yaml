# This recipe adapts a trained model without undoing it. The weights of published models differ a
# thousandfold in size, so the rate is relative to each parameter's.
optim:
  lr: 0.0002  # Optimizers other than Adam use this rate.
  relative_lr: 0.003
  schedule: linear
  warmup_steps: 100
  clip_norm: 1.0
train:
  # A model trained without smoothing, as T5 was, would spend its few updates adapting to it.
  label_smoothing: 0.0
  max_epochs: 3
  tokens_per_update: 2000
  log_every: 20
  validate_every: 500
  save_every: 500
  keep_last: 3
  patience: 4
# The keys are numbers of training pairs. A small corpus needs small updates to get enough of them.
for_size:
  0:
    train: {max_epochs: 10, tokens_per_update: 250, validate_every: 50, save_every: 50}
  1000:
    train: {max_epochs: 6, tokens_per_update: 500, validate_every: 100, save_every: 100}
  4000:
    train: {max_epochs: 6, tokens_per_update: 500, validate_every: 250, save_every: 250}
  20000:
    train: {max_epochs: 4, tokens_per_update: 2000, validate_every: 250, save_every: 250}
  200000:
    train: {max_epochs: 2, tokens_per_update: 8000, validate_every: 500, save_every: 500}
