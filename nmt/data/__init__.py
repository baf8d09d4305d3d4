"""This package holds token files, the flow of data, and the `bpe` and `binarize` stages."""
