"""The tables of "Attention Is All You Need": `python -m reproduce --help`."""
