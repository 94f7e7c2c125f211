"""The benchmark's suites and data. `scripts/benchmark.py` runs them."""
