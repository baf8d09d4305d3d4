"""Token files and batches, and the `bpe` and `binarize` stages that make them."""
