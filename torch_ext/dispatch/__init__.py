"""Which code runs a call: a cached plan on a backend, or the ops that torch can trace."""
