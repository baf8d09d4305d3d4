defaults:
  - _multi30k
  - _self_

corpus:
  target_lang: de,fr,cs
# A few sentences of the held-out sets are in the training text too, in one language or another.
cleaning:
  drop_overlap: true
