"""`scripts/gpu`: tests, timings and a comparison with torch, in one bounded run."""
