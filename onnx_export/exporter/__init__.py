"""`export`: capture a torch model, rewrite it for a target, and compare the two."""
