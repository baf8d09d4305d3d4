# This preset follows examples/translation in fairseq: its script, its model and its scoring.
defaults:
  - _published
  - _self_
presets:
  model: transformer_iwslt
  recipe: iwslt
corpus:
  description: TED talks of the IWSLT 2014 campaign (Cettolo et al., 2014), CC BY-NC-ND 3.0. As in fairseq, the text is tokenised by Moses and lower-cased, so a model reads and writes that form.
  source_lang: de
  target_lang: en
  iwslt14: true
  train: [de-en.tgz/de-en]
  text_gb: 0.1
  downloads:
    de-en.tgz:
      checksum: aa8c3f40f8836f1d43701448f94fe7e230082b4c
      urls:
        - https://dl.fbaipublicfiles.com/fairseq/data/iwslt14
        - http://dl.fbaipublicfiles.com/fairseq/data/iwslt14
      unpacked:
        de-en: .
cleaning:
  max_words: 175
  max_ratio: 1.5
subwords:
  vocab_size: 10000
  algorithm: bpe
search:
  beam: 5
  lenpen: 1.0
  length_penalty: power
  stop: first
  max_len_a: 0
  max_len_b: 200
score:
  metrics: [bleu]
  tokenize: none
  lowercase: true
