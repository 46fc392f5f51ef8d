"""The demo: train a network to align two images, then export it. Run it with `scripts/demo`."""
