# A treebank that has no preset gets a small parser that a CPU can train.
defaults:
  - _trees
  - _self_

presets:
  model: transformer_tiny
  recipe: fast
subwords:
  vocab_size: 4000
  parts_of_speech: true
train:
  max_epochs: 15
for_recipe:
  fast:
    model:
      next_word: true
