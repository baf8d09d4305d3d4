defaults:
  - _published
  - _self_
corpus:
  description: Multi30k image descriptions (Elliott, Frank, Sima'an and Specia, 2016), for research and education. The test set is test2016.
  source_lang: en
  target_lang: de
  train: [train]
  valid: val
  test: test_2016_flickr
  downloads:
    test_2016_flickr.de.gz:
      checksum: 9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8
      urls: &sources
        - https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw
        - https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw
    test_2016_flickr.en.gz:
      checksum: 611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9
      urls: *sources
    train.de.gz:
      checksum: 726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6
      urls: *sources
    train.en.gz:
      checksum: d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f
      urls: *sources
    val.de.gz:
      checksum: f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a
      urls: *sources
    val.en.gz:
      checksum: 14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28
      urls: *sources
for_recipe:
  fast:
    train:
      max_epochs: 4
      validate_every: 300
  quality:
    subwords:
      vocab_size: 5000
    search:
      beam: 5
      lenpen: 1.5
  paper:
    optim:
      lr: 0.002
      warmup_steps: 1000
    train:
      max_epochs: 40
      tokens_per_update: 4000
      validate_every: 200
      save_every: 200
