# The paper's parser, on your licensed copy: nmt prepare wsj --wsj FOLDER
defaults:
  - _trees
  - _self_

presets:
  model: transformer_parser
  recipe: paper
subwords:
  vocab_size: 16000
