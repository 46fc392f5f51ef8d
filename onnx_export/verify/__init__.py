"""Holds a fresh export against the torch model, with `validate`'s checker."""
