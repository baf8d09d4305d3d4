"""Translation of raw text: `Translator`, bulk jobs and output formats."""
