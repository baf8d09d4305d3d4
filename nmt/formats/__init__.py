"""This package has one module for each file format in which people keep sentence pairs."""
