# With machine-parsed trees as well: nmt prepare wsj-semi --wsj FOLDER --train PATH
defaults:
  - wsj
  - _self_

subwords:
  vocab_size: 32000
