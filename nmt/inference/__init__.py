"""This package translates raw text. It holds `Translator`, bulk jobs and the output formats."""
