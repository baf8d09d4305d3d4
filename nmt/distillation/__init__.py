"""This package makes a small student from a teacher's translations, and compares the two."""
