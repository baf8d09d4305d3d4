"""This package fetches, reads, cleans and stores raw parallel text."""
