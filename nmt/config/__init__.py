"""This package defines the settings, loads the presets, and decides which value wins."""
