# This corpus adds machine-parsed trees: nmt prepare wsj-semi --wsj FOLDER --train PATH
defaults:
  - wsj
  - _self_

subwords:
  vocab_size: 32000
