"""Workloads that run beside their peers. docs/benchmarks.md describes the method."""
