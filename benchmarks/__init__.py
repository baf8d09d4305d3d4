"""These modules measure speed and memory. Run `python -m benchmarks.NAME` on an idle machine."""
