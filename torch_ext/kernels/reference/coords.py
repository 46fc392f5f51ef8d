"""From a grid, a flow or theta to pixel coordinates, in which integers are pixel centres."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.spec import Spec

ALMOST_ZERO = 2.0**-100  # in place of a scale of 0, which would turn an infinity into NaN


def extent(size: int, spec: Spec) -> int:
    """The length in pixels that normalized -1..1 spans, and that reflection mirrors."""
    return size - 1 if spec.align_corners else size


def pixels_per_unit(size: int, axis: int, spec: Spec) -> float:
    """How far a pixel coordinate moves when the grid's component grows by 1."""
    if spec.source != "normalized":
        return 1.0
    if extent(size, spec) == 0 and spec.padding[axis] == "border":
        return ALMOST_ZERO
    return extent(size, spec) / 2


def pixel_coordinates(
    grid: Tensor, sizes: Sequence[int], points: Sequence[int], spec: Spec
) -> list[Tensor]:
    """One `(N, *points)` tensor per axis of an image of spatial `sizes`."""
    if spec.source == "affine":
        grid = affine_pixels(grid, sizes, points, spec)
    coordinates = []
    for axis, size in enumerate(sizes):
        x = grid[..., spec.component(axis)]
        if spec.source == "normalized":
            x = _unnormalize(x, pixels_per_unit(size, axis, spec), spec)
        elif spec.source == "flow":
            x = x + _positions(points, axis, x)
        coordinates.append(x)
    return coordinates


def affine_pixels(
    theta: Tensor, sizes: Sequence[int], points: Sequence[int], spec: Spec, *, linear: bool = False
) -> Tensor:
    """The `(N, *points, D)` grid of pixel coordinates that theta `(N, D, D + 1)` stands for.

    Theta is scaled to pixels before it meets the points, so the identity is exact. With `linear`,
    theta is a change of theta, and the result is the change of the coordinates.
    """
    theta = theta.reshape(theta.shape[0], *[1] * spec.rank, spec.rank, spec.rank + 1)
    components = []
    for row in range(spec.rank):
        size = sizes[spec.component(row)]
        x = theta[..., row, -1] * (extent(size, spec) / 2) + (0 if linear else (size - 1) / 2)
        for axis, count in enumerate(points):
            stretch = extent(size, spec) / torch.sym_max(extent(count, spec), 1)
            from_centre = _positions(points, axis, theta) - (count - 1) / 2
            x = x + theta[..., row, spec.component(axis)] * stretch * from_centre
        components.append(x)
    return torch.stack(components, -1)


def theta_gradient(pixel_gradient: Tensor, sizes: Sequence[int], spec: Spec) -> Tensor:
    """Carries a gradient for `affine_pixels` back to theta."""
    columns = torch.eye(spec.rank + 1, dtype=pixel_gradient.dtype, device=pixel_gradient.device)
    units = columns[:, None].expand(-1, spec.rank, -1)
    effects = affine_pixels(units, sizes, pixel_gradient.shape[1:-1], spec, linear=True)
    point_axes = tuple(range(1, spec.rank + 1))
    return torch.stack([(pixel_gradient * effect).sum(point_axes) for effect in effects], -1)


def _unnormalize(x: Tensor, scale: float, spec: Spec) -> Tensor:
    # Rounds as torch does, or ties go to other pixels: its 2-D CPU kernel fuses the multiply
    # with the add, as addcmul does, and its 3-D one does not.
    if spec.align_corners:
        return (x + 1) * scale
    if spec.rank == 3:
        return (x + 1) * scale - 0.5
    return torch.addcmul(x.new_full((), -0.5), x + 1, x.new_ones(()) * scale)


def _positions(points: Sequence[int], axis: int, like: Tensor) -> Tensor:
    """Each point's own index along `axis`, shaped to broadcast over `points`."""
    positions = torch.arange(points[axis], device=like.device).to(like.dtype)
    return positions.reshape(-1, *[1] * (len(points) - 1 - axis))
