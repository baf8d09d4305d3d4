"""This package stores things on disk: it has safe writes, tensors, the workspace and migrations."""
