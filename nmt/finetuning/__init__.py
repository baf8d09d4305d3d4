"""This package adapts a trained model to a new run: its vocabulary, languages and adapters."""
