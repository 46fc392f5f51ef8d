"""Proofs of the export that are too long for the tests. Run each with `python -m`."""
