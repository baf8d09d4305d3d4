# Every treebank needs these values. The search settings are those of the paper's section 6.3.
defaults:
  - _published
  - _self_
corpus:
  treebank: true
  source_lang: words
  target_lang: tree
cleaning:
  max_words: null
  max_ratio: null
model:
  tie_embeddings: target
train:
  max_length: 512  # A tree has about three symbols a word.
search:
  beam: 21
  lenpen: 0.3
  max_len_b: 300
  batch_size: 16
  well_formed: true  # The paper does not say how it got trees out of its output.
score:
  metrics: [brackets]
