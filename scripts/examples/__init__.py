"""Short training scripts, one for each layer that learns."""
