"""This package keeps a run's folder and its records, and sweeps and compares many runs."""
