# A published corpus stays as its authors made it, apart from the limits on length, so that
# results on it can be compared.
cleaning:
  lengths: words
  drop_empty: true
  drop_duplicates: false
  drop_copies: false
  drop_overlap: false
  drop_misaligned: false
  filter_with: null
  drop_wrong_language: false
  control_characters: keep
  normalise_punctuation: false
  compose_accents: false
  filters: []
train:
  pick_lenpen: false  # The corpus's preset names a length penalty, or keeps the paper's.
holdout:
  valid: 0
  test: 0
  seed: 1
