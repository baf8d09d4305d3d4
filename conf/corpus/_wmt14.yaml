# The WMT14 corpora share these values. Every cleaning and subword setting is spelt out here or in
# the corpus's own preset, so that new defaults can never change the paper's data.
defaults:
  - _published
  - _self_
presets:
  model: transformer_base
  recipe: paper
corpus:
  description: The WMT14 news task (Bojar et al., 2014). Validation is newstest2013, and the test set is the full newstest2014.
  valid: dev.tgz/dev/newstest2013
  downloads:
    training-parallel-europarl-v7.tgz:
      checksum: 0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7
      bytes: 657632379
      urls:
        - https://www.statmt.org/wmt13
        - http://www.statmt.org/wmt13
        - https://huggingface.co/datasets/wmt/wmt13/resolve/main
    training-parallel-europarl-v7.zip:
      in_place_of: training-parallel-europarl-v7.tgz
      checksum: 5b2d8b32c2396da739b4e731871c597fcc6e75729becd74619d0712eecf7770e
      bytes: 658092427
      urls:
        - https://huggingface.co/datasets/wmt/wmt13/resolve/main-zip
    training-parallel-commoncrawl.tgz:
      checksum: c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5
      bytes: 918311367
      urls:
        - https://www.statmt.org/wmt13
        - http://www.statmt.org/wmt13
        - https://huggingface.co/datasets/wmt/wmt13/resolve/main
    training-parallel-commoncrawl.zip:
      in_place_of: training-parallel-commoncrawl.tgz
      checksum: 5ffe980072ea29adfd84568d099bea366d9f72772b988e670794ae851b4e5627
      bytes: 918734483
      urls:
        - https://huggingface.co/datasets/wmt/wmt13/resolve/main-zip
    training-parallel-nc-v9.tgz:
      checksum: cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485
      bytes: 80418416
      urls:
        - https://www.statmt.org/wmt14
        - http://www.statmt.org/wmt14
        - https://huggingface.co/datasets/wmt/wmt14/resolve/main
    training-parallel-nc-v9.zip:
      in_place_of: training-parallel-nc-v9.tgz
      checksum: ce199f93ec56ff480137ba29f0819f9a22e70d88be6d7458f112303d67d623d5
      bytes: 80462375
      urls:
        - https://huggingface.co/datasets/wmt/wmt14/resolve/main-zip
    dev.tgz:
      checksum: 7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7
      bytes: 38654961
      urls:
        - https://data.statmt.org/wmt19/translation-task
        - http://data.statmt.org/wmt19/translation-task
        - https://huggingface.co/datasets/wmt/wmt19/resolve/main/translation-task
    dev.zip:
      in_place_of: dev.tgz
      checksum: d796e363740fdc4261aa6f5a3d2f8223e3adaee7d737b7724863325b8956dfd1
      bytes: 38714274
      urls:
        - https://huggingface.co/datasets/wmt/wmt19/resolve/main-zip/translation-task
    test-full.tgz:
      checksum: a8cd784e006feb32ac6f3d9ec7eb389a
      urls:
        - https://statmt.org/wmt14
        - http://statmt.org/wmt14
cleaning:
  max_words: 250
subwords:
  algorithm: bpe
  tags: []
  character_coverage: 0.9999
  sample_lines: 2000000
  language_temperature: 5
  seed: 1
  parts_of_speech: false
  joint: true
  model: null
  source_model: null
  target_model: null
