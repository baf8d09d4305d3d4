"""The commands, grouped as the functions of `nmt.api` that they call."""
