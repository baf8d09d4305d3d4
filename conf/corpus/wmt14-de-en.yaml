defaults:
  - wmt14-en-de
  - _self_

corpus:
  source_lang: de
  target_lang: en
