"""Tokenizers turn text into token ids and back."""
