# This recipe runs `fast` for longer. A teacher's translations are easier to learn than people's.
defaults:
  - fast
  - _self_
train:
  transforms: []  # A student has no capacity to spare, and its shortlist knows only plain text.
for_size:
  10000:
    train:
      max_epochs: 14
  80000:
    train:
      max_epochs: 8
  1000000: {}
