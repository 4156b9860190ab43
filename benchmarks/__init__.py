"""Benchmarks against what a skilled user would write without jaxtest. Run them with scripts/benchmark.py."""
