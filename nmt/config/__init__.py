"""Settings: their definitions, presets, and the order in which they override each other."""
