# This preset adds the French and Czech files to the English and German ones.
defaults:
  - multi30k-en-de
  - _self_
corpus:
  description: Multi30k image descriptions, for research and education. English and German are by Elliott, Frank, Sima'an and Specia (2016), French by Elliott et al. (2017), and Czech by Barrault et al. (2018). The test set is test2016.
  downloads:
    test_2016_flickr.cs.gz:
      checksum: 200a4a74cc9560f051924abb9803be008d1908d77f747e9141aeb86dfd2797f1
      urls: &sources
        - https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw
        - https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw
    test_2016_flickr.fr.gz:
      checksum: 6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90
      urls: *sources
    train.cs.gz:
      checksum: a65adb8b32e3bc664f21ecba7a6e7f6950fd1f405e135f7c312faabdb6255077
      urls: *sources
    train.fr.gz:
      checksum: 622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c
      urls: *sources
    val.cs.gz:
      checksum: b63226e05c4bd5dd6a42897d74b86a1b9d2c31498252c572b1ea7f7996927fcc
      urls: *sources
    val.fr.gz:
      checksum: ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9
      urls: *sources
