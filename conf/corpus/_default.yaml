# nmt picks these values. A model, recipe or corpus preset that the user names beats them all.
presets:
  model: transformer_tiny
  recipe: fast
for_recipe: {fast: {train: {max_epochs: 10}}}
# A corpus without a preset gets the row for its number of training pairs. Less text needs fewer
# pieces, more dropout and more epochs.
for_size:
  0:
    presets: {model: transformer_tiny}
    subwords: {vocab_size: 1000}
    for_model: {transformer_tiny: {model: {dropout: 0.3}}}
    for_recipe: {fast: {train: {max_epochs: 40}}}
  2500:
    presets: {model: transformer_tiny, recipe: low_resource}
    subwords: {vocab_size: 2000}
    for_recipe:
      fast: {train: {max_epochs: 20}}
      low_resource: {model: {dropout: 0.2}, train: {max_epochs: 33}}
    for_model:
      transformer_tiny:
        model: {dropout: 0.3}
        for_recipe: {low_resource: {model: {dropout: 0.2}}}
  10000:
    presets: {model: transformer_tiny, recipe: low_resource}
    subwords: {vocab_size: 4000}
    for_recipe:
      # From here on, a model has enough text to learn these forms beside the plain text. It needs
      # no `upper_case`, since text in capitals is translated in normal case.
      fast:
        train:
          max_epochs: 8
          transforms: &robust [title_case, typos, drop_final_stop]
      low_resource: {model: {dropout: 0.15}, train: {max_epochs: 28}}
    for_model:
      transformer_tiny:
        model: {dropout: 0.1}
        for_recipe: {low_resource: {model: {dropout: 0.15}}}
  50000:
    presets: {model: transformer_tiny}
    subwords: {vocab_size: 8000}
    for_model: {transformer_tiny: {model: {dropout: 0.1}}}
    for_recipe: {fast: {train: {max_epochs: 6, transforms: *robust}}}
  80000:  # The fast recipe sets the dropout here.
    presets: {model: transformer_tiny}
    subwords: {vocab_size: 8000}
    for_recipe: {fast: {train: {max_epochs: 4, transforms: *robust}}}
  200000:  # From here on, three decoder layers learn more than six in the same time.
    presets: {model: transformer_small}
    subwords: {vocab_size: 16000}
    for_model:
      transformer_small: &large
        model: {dropout: 0.1}
        for_recipe: {fast: {model: {decoder_layers: 3}}}
    for_recipe: {fast: {train: {max_epochs: 10, transforms: *robust}}}
  1000000:
    presets: {model: transformer_base}
    subwords: {vocab_size: 32000}
    for_model: {transformer_base: *large}
    for_recipe: {fast: {train: {max_epochs: 5, transforms: *robust}}}
