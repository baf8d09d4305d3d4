defaults:
  - _wmt14
  - _self_

corpus:
  source_lang: en
  target_lang: de
  train:
    - training-parallel-europarl-v7.tgz/training/europarl-v7.de-en
    - training-parallel-commoncrawl.tgz/commoncrawl.de-en
    - training-parallel-nc-v9.tgz/training/news-commentary-v9.de-en
  test: test-full.tgz/test-full/newstest2014-deen-ref.{lang}.sgm
  text_gb: 1.6
cleaning:
  max_ratio: null  # The paper's 4.5 million pairs is the count without a ratio filter.
subwords:
  vocab_size: 37000
