"""This package imports fairseq's checkpoints and dictionaries."""
