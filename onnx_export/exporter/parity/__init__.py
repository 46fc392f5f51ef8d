"""Compares a fresh export with the torch model, by way of the checker."""
