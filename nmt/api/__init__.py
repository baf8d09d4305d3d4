"""The public functions. Each command of `nmt_cli` calls one, and only shows its result."""
