"""One module for each form in which people keep sentence pairs."""
