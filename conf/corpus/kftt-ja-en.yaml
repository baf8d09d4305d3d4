defaults:
  - _kftt
  - _self_
corpus:
  source_lang: ja
  target_lang: en
