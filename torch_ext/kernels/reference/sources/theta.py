"""Theta `(N, D, D + 1)` maps normalized points to normalized coordinates, as in F.affine_grid."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.call.spec import Spec, extent
from torch_ext.kernels.reference.sources.flow import own_index

LINEAR = True


def pixels(theta: Tensor, sizes: Sequence[int], points: Sequence[int], spec: Spec) -> list[Tensor]:
    return _place(theta, [(size - 1) / 2 for size in sizes], sizes, points, spec)


def tangent(
    theta: Tensor, change: Tensor, sizes: Sequence[int], points: Sequence[int], spec: Spec
) -> list[Tensor]:
    return _place(change, [0] * spec.rank, sizes, points, spec)


def adjoint(theta: Tensor, gradient: Tensor, sizes: Sequence[int], spec: Spec) -> Tensor:
    """`gradient` is `(N, *points, D)`. A column of theta gets its sum, weighted by its effect."""
    columns = torch.eye(spec.rank + 1, dtype=gradient.dtype, device=gradient.device)
    units = columns[:, None].expand(-1, spec.rank, -1)
    per_axis = tangent(theta, units, sizes, gradient.shape[1:-1], spec)
    effects = torch.stack([per_axis[spec.component(row)] for row in range(spec.rank)], -1)
    point_axes = tuple(range(1, spec.rank + 1))
    return torch.stack([(gradient * effect).sum(point_axes) for effect in effects], -1)


def _place(
    theta: Tensor, centres: Sequence[float], sizes: Sequence[int], points: Sequence[int], spec: Spec
) -> list[Tensor]:
    """Theta is scaled to pixels before it meets the points, so the identity is exact."""
    theta = theta.reshape(theta.shape[0], *[1] * spec.rank, spec.rank, spec.rank + 1)
    coordinates = []
    for axis, (size, centre) in enumerate(zip(sizes, centres, strict=True)):
        row, span = theta[..., spec.component(axis), :], extent(size, spec.align_corners)
        x = row[..., -1] * (span / 2) + centre
        for along, count in enumerate(points):
            stretch = span / torch.sym_max(extent(count, spec.align_corners), 1)
            from_centre = own_index(theta, points, along) - (count - 1) / 2
            x = x + row[..., spec.component(along)] * stretch * from_centre
        coordinates.append(x)
    return coordinates
