"""Benchmarks against the peers: `python -m benchmarks --help`, and docs/benchmarks.md for the method."""
