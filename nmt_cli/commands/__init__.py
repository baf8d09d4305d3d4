"""This package holds the commands, grouped like the functions of `nmt.api` that they call."""
