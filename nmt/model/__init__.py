"""This package defines the Transformer and the format of a model folder."""
