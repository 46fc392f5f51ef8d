"""gridwarp's sampler beside its peers. Run it with `scripts/bench`."""
