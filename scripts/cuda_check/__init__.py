"""Compiles and launches the Triton kernels on a machine that has no GPU."""
