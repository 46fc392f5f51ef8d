"""From a grid, a flow or theta to pixel coordinates, rounding as the kernels do."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.spec import Padding, Spec
from torch_ext.stock.primitives import Number, Size, as_number, at_least_one, positions, stack_last


def extent(length: Number, align_corners: bool) -> Number:
    """The length in pixels that normalized -1..1 spans, and that reflection mirrors."""
    return length - 1 if align_corners else length


def wrap(x: Tensor, period: Number) -> Tensor:
    """`x` within half a period of 0, without rounding. Infinity becomes NaN."""
    return x - (x / period).round() * period


def pixel_coordinates(
    grid: Tensor, sizes: Sequence[Size], points: Sequence[Size], spec: Spec
) -> list[Tensor]:
    """One `(N, *points)` tensor per axis of an image of spatial `sizes`."""
    lengths = [as_number(size, grid) for size in sizes]
    if spec.source == "affine":
        spans = [extent(length, spec.align_corners) for length in reversed(lengths)]
        centres = [(length - 1) / 2 for length in reversed(lengths)]
        return _affine(grid, spans, centres, points, spec.align_corners)[::-1]
    components = grid.unbind(-1)
    coordinates = [components[spec.component(axis)] for axis in range(spec.rank)]
    if spec.source == "flow":
        return [x + _positions(grid, points, axis) for axis, x in enumerate(coordinates)]
    if spec.source == "normalized":
        axes = zip(coordinates, lengths, spec.padding, strict=True)
        return [_unnormalize(x, length, padding, spec) for x, length, padding in axes]
    return coordinates


def affine_grid(theta: Tensor, points: Sequence[Size], align_corners: bool) -> Tensor:
    """`F.affine_grid` for spatial sizes `points` that need not be fixed."""
    wide = theta.to(torch.promote_types(theta.dtype, torch.float32))
    spans, centres = [2.0] * len(points), [0.0] * len(points)
    return stack_last(*_affine(wide, spans, centres, points, align_corners)).to(theta.dtype)


def _affine(
    theta: Tensor,
    spans: Sequence[Number],
    centres: Sequence[Number],
    points: Sequence[Size],
    align_corners: bool,
) -> list[Tensor]:
    """Per row of theta, its coordinate in units where -1..1 is `span` long around `centre`."""
    rank = len(points)
    counts = [as_number(count, theta) for count in points]
    offsets = [_positions(theta, points, axis) - (counts[axis] - 1) / 2 for axis in range(rank)]
    entries = theta.reshape(theta.shape[0], *[1] * rank, rank * (rank + 1)).unbind(-1)
    components = []
    for row, (span, centre) in enumerate(zip(spans, centres, strict=True)):
        *slopes, shift = entries[row * (rank + 1) : (row + 1) * (rank + 1)]
        x = shift * (span / 2) + centre
        for slope, count, offset in zip(reversed(slopes), counts, offsets, strict=True):
            x = x + slope * (span / at_least_one(extent(count, align_corners))) * offset
        components.append(x)
    return components


def _unnormalize(x: Tensor, length: Number, padding: Padding, spec: Spec) -> Tensor:
    span = extent(length, spec.align_corners)
    if spec.align_corners and padding == "border":
        span = at_least_one(span)  # infinity times 0 would be NaN, and miss a lone pixel
    scaled = (x + 1) * (span / 2)
    return scaled if spec.align_corners else scaled - 0.5


def _positions(like: Tensor, points: Sequence[Size], axis: int) -> Tensor:
    """Each point's own index along `axis`, shaped to broadcast over `points`."""
    return positions(like, points[axis]).reshape(points[axis], *[1] * (len(points) - 1 - axis))
