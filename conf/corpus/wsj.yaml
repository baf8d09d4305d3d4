# This preset trains the paper's parser on your licensed copy: nmt prepare wsj --wsj FOLDER
defaults:
  - _trees
  - _self_

presets:
  model: transformer_parser
  recipe: paper
subwords:
  vocab_size: 16000
train:
  # The base model's 100,000 updates would be some 900 epochs of the WSJ, so the run stops early
  # by its score on section 22.
  validate_every: 500
  patience: 10
  keep_best: 5
