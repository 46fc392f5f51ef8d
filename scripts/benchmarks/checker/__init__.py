"""Proofs of the checker that are too long for the tests. Run each with `python -m`."""
