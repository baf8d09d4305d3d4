"""This package holds the CPU kernels, which Numba compiles. `program.py` runs lists of them."""
