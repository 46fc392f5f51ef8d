"""The checker. Nothing in this package imports torch."""
