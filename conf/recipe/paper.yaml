# Section 5 of the paper: post-norm, Adam, 4,000 warm-up steps, 25,000-token updates.
# For the base model these are the settings' defaults.
for_model:
  transformer_big:
    train:
      max_steps: 300000
      save_every: 600
      keep_last: 20
