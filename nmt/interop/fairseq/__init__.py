"""fairseq's checkpoints and dictionaries."""
