"""The programs behind the shell entries, the examples, and the proofs that the docs cite."""
