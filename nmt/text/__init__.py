"""Lines, languages, scripts and sentences."""
