"""Files with structure, read and written back whole, and the markup within their sentences."""
