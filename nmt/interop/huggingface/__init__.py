"""This package imports and exports models in the layout of Hugging Face's transformers."""
