defaults:
  - wmt14-en-fr
  - _self_

corpus:
  source_lang: fr
  target_lang: en
