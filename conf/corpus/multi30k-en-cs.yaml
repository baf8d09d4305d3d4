defaults:
  - _multi30k
  - _self_

corpus:
  target_lang: cs
