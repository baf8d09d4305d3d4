"""This package chooses, checks and runs the fastest way through a training pass."""
