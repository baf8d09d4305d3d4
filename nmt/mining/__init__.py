"""Pair documents, align their sentences, and judge pairs with a model."""
