"""This package trains a model: its updates, criteria, optimizers, validation and checkpoints."""
