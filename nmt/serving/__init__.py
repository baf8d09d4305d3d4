"""The HTTP server: LibreTranslate's API, and a page."""
