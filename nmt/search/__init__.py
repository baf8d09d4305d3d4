"""This package has beam search, sampling and constraints. It works on ids, and never sees text."""
