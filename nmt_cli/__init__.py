"""The `nmt` command: options and display. Every decision is made by the library, `nmt`."""
