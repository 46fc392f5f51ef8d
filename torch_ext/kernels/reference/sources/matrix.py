"""A matrix takes a point's index to the pixel that it reads.

It is `(N, D, D + 1)`, or `(N, D + 1, D + 1)` with a last row that divides the others. Under
`spec.supersample`, `points` is the finer lattice, with k points in place of each.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.call.spec import Spec
from torch_ext.kernels.reference.sources.flow import own_index

LINEAR = False


def pixels(matrix: Tensor, sizes: Sequence[int], points: Sequence[int], spec: Spec) -> list[Tensor]:
    rows = _rows(matrix, points, spec)
    if len(rows) > spec.rank:
        vanishes = rows[-1] == 0
        divisor = rows[-1].masked_fill(vanishes, 1)
        rows = [(row / divisor).masked_fill(vanishes, torch.nan) for row in rows[:-1]]
    return _by_axis(rows, spec)


def tangent(
    matrix: Tensor, change: Tensor, sizes: Sequence[int], points: Sequence[int], spec: Spec
) -> list[Tensor]:
    moves = _rows(change, points, spec)
    if len(moves) > spec.rank:
        places, scale = _projected(matrix, points, spec)
        moves = [(move - x * moves[-1]) * scale for move, x in zip(moves, places, strict=False)]
    return _by_axis(moves, spec)


def adjoint(matrix: Tensor, gradient: Tensor, sizes: Sequence[int], spec: Spec) -> Tensor:
    rows = list(gradient.unbind(-1))
    if matrix.shape[1] > spec.rank:
        places, scale = _projected(matrix, gradient.shape[1:-1], spec)
        rows = [row * scale for row in (*rows, -_dot(rows, places))]
    return _moments(rows, spec)


def adjoint_tangent(
    matrix: Tensor, change: Tensor, gradient: Tensor, sizes: Sequence[int], spec: Spec
) -> Tensor:
    if matrix.shape[1] == spec.rank:
        return torch.zeros_like(change)
    points, rows = gradient.shape[1:-1], gradient.unbind(-1)
    places, scale = _projected(matrix, points, spec)
    moves = _by_axis(tangent(matrix, change, sizes, points, spec), spec)
    rescale = -_rows(change, points, spec)[-1] * scale * scale
    last = -_dot(rows, moves) * scale - _dot(rows, places) * rescale
    return _moments([*(row * rescale for row in rows), last], spec)


def _rows(matrix: Tensor, points: Sequence[int], spec: Spec) -> list[Tensor]:
    """Each row of the matrix, applied to every point."""
    rows = []
    for row in matrix.reshape(matrix.shape[0], *[1] * spec.rank, *matrix.shape[1:]).unbind(-2):
        x = row[..., -1]
        for axis, k in enumerate(spec.samples_per_axis):
            # Dividing the entry, and not the index, keeps a reduction by k on whole pixels.
            x = x + row[..., spec.component(axis)] / k * (own_index(x, points, axis) + (1 - k) / 2)
        rows.append(x)
    return rows


def _projected(matrix: Tensor, points: Sequence[int], spec: Spec) -> tuple[list[Tensor], Tensor]:
    """The components and 1 over their divisor, both 0 where a point has no place."""
    *rows, divisor = _rows(matrix, points, spec)
    placed = torch.stack([row / divisor for row in (*rows, 1 / divisor)]).isfinite().all(0)
    scale = placed / divisor.masked_fill(~placed, 1)
    return [row.masked_fill(~placed, 0) * scale for row in rows], scale


def _moments(rows: Sequence[Tensor], spec: Spec) -> Tensor:
    """The adjoint of `_rows`."""
    stacked, point_axes = torch.stack(list(rows), 1), tuple(range(2, spec.rank + 2))
    indices = [own_index(stacked, stacked.shape[2:], axis) for axis in range(spec.rank)]
    columns = [(stacked * each).sum(point_axes) for each in _by_axis(indices, spec)]
    return torch.stack([*columns, stacked.sum(point_axes)], -1)


def _by_axis(components: Sequence[Tensor], spec: Spec) -> list[Tensor]:
    """Puts components in the order of the axes, or the reverse: the map is its own inverse."""
    return [components[spec.component(axis)] for axis in range(spec.rank)]


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return torch.stack([a * b for a, b in zip(first, second, strict=True)]).sum(0)
