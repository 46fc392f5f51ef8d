"""The gradient for the grid: pull with differentiated weights, summed over channels."""

import torch
from torch import Tensor

from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec, coordinate_dtype
from torch_ext.kernels.reference.pull import pull_flat
from torch_ext.kernels.reference.sources import as_grid, source_of


def slope(image: Tensor, samples: Tensor, grid: Tensor, spec: Spec) -> Tensor:
    """The gradient of `(pull(image, grid) * samples).sum()`, of the grid's shape."""
    if not SOURCES[spec.source].per_point:
        return _matrix_slope(image, samples, grid, spec)
    points = samples.shape[2:]
    components = []
    for component in range(spec.rank):
        rates, lost = pull_flat(image, grid, points, spec.differentiated(spec.component(component)))
        components.append(torch.where(lost, 0, rates * samples.flatten(2)).sum(1))
    return torch.stack(components, -1).unflatten(1, points)


def _matrix_slope(image: Tensor, samples: Tensor, matrix: Tensor, spec: Spec) -> Tensor:
    source, sizes, points = source_of(spec), image.shape[2:], samples.shape[2:]
    matrix = matrix.to(coordinate_dtype(spec, image.dtype, matrix.dtype, sizes))
    pixels = as_grid(source.pixels(matrix, sizes, points, spec), spec)
    slopes = slope(image, samples, pixels, spec._replace(source="pixel"))
    return source.adjoint(matrix, slopes, sizes, spec)
