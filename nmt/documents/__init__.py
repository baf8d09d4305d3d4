"""This package translates structured files whole, and keeps the markup within their sentences."""
