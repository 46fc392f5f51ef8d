"""Benchmarks, and proofs that are too long for the tests."""
