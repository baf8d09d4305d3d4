"""This package handles lines, languages, scripts and sentences."""
