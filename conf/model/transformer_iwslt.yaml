# This is fairseq's transformer_iwslt_de_en, with the dropout that its README trains it with.
defaults:
  - transformer_base
  - _self_
d_ff: 1024
heads: 4
dropout: 0.3
attention_bias: true
