"""Deformable attention and the correlation lookup as models write them, on torch's own sampler."""

import math

import torch

from tests.support import oracle


def attention(value, sizes, locations, weights, points=None):
    if points is None:
        points = [locations.shape[4]] * len(sizes)
        locations, weights = locations.flatten(3, 4), weights.flatten(3, 4)
    batch = max(len(each) for each in (value, locations, weights))
    value, locations, weights = (x.expand(batch, *x.shape[1:]) for x in (value, locations, weights))
    images = value.split([math.prod(size) for size in sizes], 1)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).split(list(points), 2)
    samples = [
        oracle.grid_sample(
            image.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, size),
            *(grid, "bilinear", "zeros", False, "normalized", "xy", 0.0),
        )
        for image, grid, size in zip(images, grids, sizes, strict=True)
        if grid.numel()
    ]
    sums = (torch.cat(samples, -1) * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
    return sums.unflatten(0, (batch, -1)).permute(0, 3, 1, 2).flatten(2)


def lookup(queries, image, centres, radius, padding_mode="zeros", order="xy"):
    """Samples the volume of all pairs."""
    rank, points = image.dim() - 2, queries.shape[2:]
    radii = [radius] * rank if isinstance(radius, int) else radius[:: -1 if order == "xy" else 1]
    volume = queries.flatten(2).mT @ image.flatten(2)
    batch = max(len(volume), len(centres))
    volume = volume.expand(batch, -1, -1).reshape(-1, 1, *image.shape[2:])
    offsets = torch.stack(
        torch.meshgrid(*(torch.arange(-r, r + 1) for r in radii), indexing="ij"), -1
    )
    grid = centres.expand(batch, *centres.shape[1:]).reshape(-1, *[1] * rank, rank)
    grid = grid + (offsets.flip(-1) if order == "xy" else offsets)
    dots = oracle.grid_sample(volume, grid, "bilinear", padding_mode, True, "pixel", order, 0.0)
    return dots.reshape(batch, math.prod(points), -1).mT.reshape(
        batch, *offsets.shape[:-1], *points
    )
