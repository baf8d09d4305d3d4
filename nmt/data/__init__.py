"""From text to tensors: subwords, token files and batches."""
