"""This package holds the `nmt` command's options and display. The library makes every decision."""
