"""Constituency trees, their linearisation and their score."""
