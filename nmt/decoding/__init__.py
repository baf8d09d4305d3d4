"""Search, and translation of raw text."""
