"""A grid `(N, *points, D)` holds the coordinates themselves, normalized or in pixels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.call.spec import Spec


def pixels(grid: Tensor, sizes: Sequence[int], points: Sequence[int], spec: Spec) -> list[Tensor]:
    coordinates = [grid[..., spec.component(axis)] for axis in range(spec.rank)]
    if spec.source == "pixel":
        return coordinates
    scales = [spec.pixels_per_unit(size, axis) for axis, size in enumerate(sizes)]
    return [_unnormalize(x, scale, spec) for x, scale in zip(coordinates, scales, strict=True)]


def _unnormalize(x: Tensor, scale: float, spec: Spec) -> Tensor:
    # Rounds as torch does, or ties go to other pixels: its 2-D CPU kernel fuses the multiply
    # with the add, as addcmul does, and its 3-D one does not.
    if spec.align_corners:
        return (x + 1) * scale
    if spec.rank == 3:
        return (x + 1) * scale - 0.5
    return torch.addcmul(x.new_full((), -0.5), x + 1, x.new_ones(()) * scale)
