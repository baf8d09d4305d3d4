"""The `nmt` command: options, configuration and display. The work is done by `nmt`."""
