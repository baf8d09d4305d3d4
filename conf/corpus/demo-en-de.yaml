defaults:
  - _published
  - _self_
corpus:
  description: A synthetic corpus, made by a small model-written grammar. It shows that nmt works; its scores say nothing about real text.
  source_lang: en
  target_lang: de
  train: ["bundled:data/demo/train"]
  valid: bundled:data/demo/valid
  test: bundled:data/demo/test
subwords:
  vocab_size: 800
train:
  max_steps: 300
  tokens_per_update: 600
  log_every: 20
  validate_every: 100
  save_every: 10
for_recipe:
  paper:
    optim:
      lr: 0.001
      warmup_steps: 100
