# KFTT keeps its whole training set. Its model, recipe and subwords are the defaults for its size.
defaults:
  - _default
  - _published
  - _self_
corpus:
  description: The Kyoto Free Translation Task (Neubig, 2011), made from NICT's Japanese-English Bilingual Corpus of Wikipedia's Kyoto Articles, CC BY-SA 3.0. Validation is its dev set.
  train: [kftt-data-1.0.tar.gz/kftt-data-1.0/data/orig/kyoto-train]
  valid: kftt-data-1.0.tar.gz/kftt-data-1.0/data/orig/kyoto-dev
  test: kftt-data-1.0.tar.gz/kftt-data-1.0/data/orig/kyoto-test
  text_gb: 0.2
  downloads:
    kftt-data-1.0.tar.gz:
      checksum: fcfcaa670d6d59aa691b0e909c0d7c393852dd2fb1d6310fda9b3282dc6d1638
      urls:
        - https://www.phontron.com/kftt/download
        - http://www.phontron.com/kftt/download
      unpacked:
        kftt-data-1.0/data/orig/kyoto-train: train
        kftt-data-1.0/data/orig/kyoto-dev: dev
        kftt-data-1.0/data/orig/kyoto-test: test
cleaning:
  max_words: null
  max_ratio: null
train:
  pick_lenpen: true  # No length penalty was published with the task.
