"""Benchmarks and the chaos run. docs/performance.md gives the method."""
