# This is the paper's base model, which is also what the settings default to.
family: transformer_base
