"""From a field's control points to its value at every pixel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from torch_ext.functional import affine_sample


def upsampled(field: torch.Tensor, size: Sequence[int], basis: str) -> torch.Tensor:
    """`(N, C, *size)`, with the outermost control points on the outermost pixel centres.

    It goes one axis at a time, so a pixel takes 4 taps of a B-spline and not 64. The first axis
    comes last, when whole planes can be weighted as if they were channels.
    """
    for dim in reversed(range(2, field.ndim)):
        count, scale = field.shape[dim], field.new_ones(1)
        if basis == "bspline":
            field, scale = _extended(field, dim), scale * (count - 1) / (count + 1)
        before, after = field.shape[:dim], field.shape[dim + 1 :]
        lines = field.reshape(math.prod(before), field.shape[dim], math.prod(after)).transpose(1, 2)
        theta = torch.cat([scale, scale * 0]).reshape(1, 1, 2)
        lines = affine_sample(lines, theta, [size[dim - 2]], basis, "border", True)
        field = lines.transpose(1, 2).reshape(*before, size[dim - 2], *after)
    return field


def _extended(field: torch.Tensor, dim: int) -> torch.Tensor:
    """With one more control point at both ends, in line with the last two."""
    count = field.shape[dim]
    first, last = field.narrow(dim, 0, 1), field.narrow(dim, count - 1, 1)
    second, before_last = (field.narrow(dim, i % count, 1) for i in (1, -2))
    return torch.cat([2 * first - second, field, 2 * last - before_last], dim)
