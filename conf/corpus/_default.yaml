# For a corpus that has no preset, or whose preset names no model or recipe.
presets:
  model: transformer_tiny
  recipe: fast
