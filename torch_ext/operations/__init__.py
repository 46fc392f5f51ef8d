"""One file for each operation, and one for each family of kernels that several of them run."""
