"""The gradient for the grid: pull with differentiated weights, summed over channels."""

import torch
from torch import Tensor

from torch_ext.kernels.reference.coords import affine_pixels, theta_gradient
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
    return theta_gradient(slope(image, samples, pixels, spec._replace(source="pixel")), sizes, spec)
