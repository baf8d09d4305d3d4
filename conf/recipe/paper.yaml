# This recipe is the paper's section 5: post-norm, Adam, 4,000 warm-up steps, 25,000-token updates.
# For the base model these are the settings' defaults.
# The paper's checkpoints were ten minutes apart. On a faster machine only the last ones need to
# be as many steps apart as the paper's, since only those are averaged.
train:
  min_save_minutes: 10
for_model:
  transformer_big:
    train:
      max_steps: 300000
      save_every: 600
      min_save_minutes: 10
      keep_last: 20
