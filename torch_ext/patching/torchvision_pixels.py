"""The pixels of torchvision's geometric transforms, without its grid and its float copies."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_ext.call.spec import Spec
from torch_ext.operations.pull_push_slope import pull

# The directions, in whole pixels, along which ties are seen to repeat.
STEPS = np.array([(x, y) for x in range(9) for y in range(-8, 9) if (x, y) > (0, 0)]).T
ROUNDING = 2.0**-21  # of a coordinate as torchvision computes it, relative to the largest


class LazyGrid(NamedTuple):
    """In place of a grid that torchvision would build."""

    matrix: np.ndarray  # (2, 3) or projective, from the result's pixels to the image's
    size: tuple[int, int]
    build: Callable[[], Tensor]


def transformed(image: Tensor, grid: Tensor | LazyGrid, mode: str, fills: Sequence[Any]) -> Tensor:
    """For `(N, C, H, W)`, and fills of its type: none, one, or one per channel. It gives planes."""
    if isinstance(grid, LazyGrid) and _needs_their_rounding(image, grid, mode):
        grid = grid.build()
    if isinstance(grid, LazyGrid):
        source, size = "matrix" if len(grid.matrix) == 2 else "homography", grid.size
        wide = image.dtype == torch.float64
        grid = torch.from_numpy(grid.matrix.astype(np.float64 if wide else np.float32)[None])
    else:
        source, size = "normalized", tuple(grid.shape[1:3])  # type: ignore[assignment]
    zero = 0.0 if image.is_floating_point() else 0
    fill = tuple(fills) if len(set(fills)) > 1 else fills[0] if fills else zero
    blends = mode == "bilinear"
    spec = Spec(
        "linear" if blends else mode, ("constant",) * 2, False, source, "xy", fill, (0, 0), False
    )
    samples = pull(image, grid, size, spec)
    if blends and fills:
        ones = grid.new_ones(image.shape[3]).expand(1, 1, *image.shape[2:])
        _darken_the_edge(samples, pull(ones, grid, size, spec._replace(fill=0.0)), fills)
    return samples


def _darken_the_edge(samples: Tensor, inside: Tensor, fills: Sequence[Any]) -> None:
    """torchvision pads with zeros, and then blends the fill in by the share that lay `inside`."""
    # Tensor.numpy() would forbid the result to be resized.
    shares, rows = inside.numpy().ravel(), np.from_dlpack(samples.view(*samples.shape[:2], -1))
    edge = np.flatnonzero((shares > 0) & (shares < 1))
    share = shares[edge]
    blended = share * rows.take(edge, 2) + (1 - share) ** 2 * np.array(fills)[:, None]
    rows[..., edge] = blended if samples.is_floating_point() else blended.round()


def _needs_their_rounding(image: Tensor, grid: LazyGrid, mode: str) -> bool:
    if mode == "bilinear":  # a float32 coordinate's last bit is several levels of 16
        return image.dtype in (torch.int16, torch.uint16)
    if len(grid.matrix) == 3:
        divisor = grid.matrix[2, :2]
        return bool((abs(divisor @ STEPS) <= ROUNDING * (abs(divisor).sum() + 1e-3)).any())
    rows = zip(grid.matrix.tolist(), reversed(image.shape[2:]), strict=True)
    return any(_has_lines_of_ties(row, length, grid.size) for row, length in rows)


def _has_lines_of_ties(row: Sequence[float], length: int, size: tuple[int, int]) -> bool:
    """Whether `a * x + b * y + c` is halfway between two of `length` pixels, again and again."""
    a, b, c = row
    moves = a * STEPS[0] + b * STEPS[1]
    if not (abs(moves - moves.round()) <= 8 * ROUNDING * (abs(a) + abs(b))).any():
        return False
    (height, width), period = size, [-1, 0, 1]
    near = ROUNDING * math.fsum([abs(a) * width, abs(b) * height, abs(c), length])
    along = np.add.outer(period, np.sort(a * np.arange(width) % 1)).ravel()
    wanted = (0.5 - c - b * np.arange(height)) % 1
    return bool((along.searchsorted(wanted - near) < along.searchsorted(wanted + near)).any())
