"""The gradient for the grid: pull with differentiated weights, summed over channels."""

import torch
from torch import Tensor

from torch_ext.kernels.reference.coords import affine_pixels
from torch_ext.kernels.reference.pull import pull_flat
from torch_ext.spec import Spec, coordinate_dtype


def slope(image: Tensor, samples: Tensor, grid: Tensor, spec: Spec) -> Tensor:
    """The gradient of `(pull(image, grid) * samples).sum()`, of the grid's shape."""
    if spec.source == "affine":
        return _theta_slope(image, samples, grid, spec)
    points = samples.shape[2:]
    components = []
    for component in range(spec.rank):
        rates, lost = pull_flat(image, grid, points, spec.differentiated(spec.component(component)))
        components.append(torch.where(lost, 0, rates * samples.flatten(2)).sum(1))
    return torch.stack(components, -1).unflatten(1, points)


def _theta_slope(image: Tensor, samples: Tensor, theta: Tensor, spec: Spec) -> Tensor:
    sizes, points = image.shape[2:], samples.shape[2:]
    theta = theta.to(coordinate_dtype(spec, image.dtype, theta.dtype, sizes))
    pixels = affine_pixels(theta, sizes, points, spec)
    rates = slope(image, samples, pixels, spec._replace(source="pixel"))

    # Coordinates are affine in theta, so a column's effect is what setting it to ones adds.
    columns = torch.eye(spec.rank + 1, dtype=theta.dtype, device=theta.device)
    units = columns[:, None].expand(-1, spec.rank, -1)
    effects = affine_pixels(units, sizes, points, spec)
    effects = effects - affine_pixels(torch.zeros_like(units[:1]), sizes, points, spec)
    return torch.stack([(rates * effect).flatten(1, -2).sum(1) for effect in effects], -1)
