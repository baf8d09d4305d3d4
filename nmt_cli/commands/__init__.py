"""One module a command. Each imports the library late, so that `--help` stays quick."""
