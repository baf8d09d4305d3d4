"""This package scores translations against references."""
