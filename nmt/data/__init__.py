"""This package holds token files, batching, and the `bpe` and `binarize` stages."""
