"""Reproduce the tables of "Attention Is All You Need". See `python -m reproduce --help`."""
