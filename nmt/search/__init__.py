"""Beam search, sampling and constraints. Ids go in and ids come out: search knows no text."""
