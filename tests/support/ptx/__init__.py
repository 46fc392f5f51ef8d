"""Runs the PTX that Triton compiles, on CPU tensors, with a numpy lane for each thread.

`machine.run` executes one launch, and `card.Card` puts that behind Triton's own launcher. What
ptxas makes of the PTX is not seen, and neither is a missing barrier: threads move in step.
"""
