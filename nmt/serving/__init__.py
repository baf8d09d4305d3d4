"""This package is the HTTP server, which offers LibreTranslate's API and a web page."""
