"""This package deals with the machine: devices, precision, memory, threads and processes."""
