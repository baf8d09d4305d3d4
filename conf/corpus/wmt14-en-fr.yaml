defaults:
  - _wmt14
  - _self_

corpus:
  source_lang: en
  target_lang: fr
  train:
    - training-parallel-europarl-v7.tgz/training/europarl-v7.fr-en
    - training-parallel-commoncrawl.tgz/commoncrawl.fr-en
    - training-parallel-nc-v9.tgz/training/news-commentary-v9.fr-en
    - training-parallel-un.tgz/un/undoc.2000.fr-en
    - training-giga-fren.tar/giga-fren.release2.fixed
  test: test-full.tgz/test-full/newstest2014-fren-ref.{lang}.sgm
  text_gb: 16
  downloads:
    training-parallel-un.tgz:
      checksum: 29141b5c1eba149a94f7a59d3b1a834b2e47fe0f8758d68dcd77a3d3f497ee47
      bytes: 2365634246
      urls:
        - https://www.statmt.org/wmt13
        - http://www.statmt.org/wmt13
    training-parallel-un.zip:
      in_place_of: training-parallel-un.tgz
      checksum: 74f07002e053c81bc7f73b4fdab58e7987e831338748f264cbda82a8b062d2e2
      bytes: 2366237633
      urls:
        - https://huggingface.co/datasets/wmt/wmt13/resolve/main-zip
    training-giga-fren.tar:
      checksum: 3ff8319f6919393520559bfbc7ad6a747ec81b3abc7be9993b338d4b017b4d9a
      bytes: 2595102720
      urls:
        - https://www.statmt.org/wmt10
        - http://www.statmt.org/wmt10
    training-giga-fren.zip:
      in_place_of: training-giga-fren.tar
      checksum: 9439f86523e5dff3f923526dbf6c6929da1786c18dbf64436d2b7564b83aaba3
      bytes: 2595877717
      urls:
        - https://huggingface.co/datasets/wmt/wmt10/resolve/main-zip
cleaning:
  max_ratio: 1.5  # In other recipes, this ratio leaves the paper's 36 million of 41 million pairs.
subwords:
  vocab_size: 32000
for_model:
  transformer_big:
    model:
      dropout: 0.1
