defaults:
  - _kftt
  - _self_
corpus:
  source_lang: en
  target_lang: ja
# Papers split Japanese into words with different tools, so only scores on characters compare.
score:
  metrics: [char-bleu, chrf]
  tokenize: char
