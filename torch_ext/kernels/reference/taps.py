"""From pixel coordinates to taps: the pixels that a sample reads, and their weights."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from torch_ext.kernels.reference.coords import extent, pixel_coordinates, pixels_per_unit
from torch_ext.spec import Mode, Spec, coordinate_dtype

A = -0.75  # Keys' cubic convolution, as torch has it

# Each tap's weight as a polynomial, lowest power first, in the coordinate's fractional part.
WEIGHTS: dict[Mode, dict[int, tuple[float, ...]]] = {
    "nearest": {0: (1,)},
    "linear": {0: (1, -1), 1: (0, 1)},
    "cubic": {
        -1: (0, A, -2 * A, A),
        0: (1, 0, -(A + 3), A + 2),
        1: (0, -A, 2 * A + 3, -(A + 2)),
        2: (0, 0, A, -A),
    },
}


class Tap(NamedTuple):
    index: Tensor  # type: ignore[assignment]  # always within the image
    weight: Tensor
    inside: Tensor  # False where the tap reads the fill


def sample_taps(
    grid: Tensor, sizes: Sequence[int], points: Sequence[int], dtype: torch.dtype, spec: Spec
) -> tuple[Iterator[Tap], Tensor]:
    """The taps into a flattened image of `dtype`, and which samples are lost to the fill.

    Every tensor is `(N, 1, P)` for P points in all.
    """
    grid = grid.to(coordinate_dtype(spec, dtype, grid.dtype, sizes))
    per_axis, lost = [], torch.zeros((), dtype=torch.bool, device=grid.device)
    for axis, x in enumerate(pixel_coordinates(grid, sizes, points, spec)):
        x = x.flatten(1).unsqueeze(1)
        lost_here = _is_lost(x, sizes[axis], axis, spec)
        per_axis.append(_axis_taps(torch.where(lost_here, 0, x), sizes[axis], axis, spec))
        lost = lost | lost_here
    return (_combine(taps, sizes, lost) for taps in product(*per_axis)), lost


def _combine(taps: Sequence[Tap], sizes: Sequence[int], lost: Tensor) -> Tap:
    index, weight, inside = taps[0]
    for tap, size in zip(taps[1:], sizes[1:], strict=True):
        index, weight, inside = index * size + tap.index, weight * tap.weight, inside & tap.inside
    return Tap(index, weight, inside & ~lost)


def _is_lost(x: Tensor, size: int, axis: int, spec: Spec) -> Tensor:
    """Where the coordinate reaches no pixel."""
    if spec.padding[axis] == "border":
        return x.isnan()
    if spec.padding[axis] == "constant":
        first, offsets = _first_pixel(x, spec), WEIGHTS[spec.mode]
        return ~((first >= -max(offsets)) & (first <= size - 1 - min(offsets)))
    return ~x.isfinite()


def _first_pixel(x: Tensor, spec: Spec) -> Tensor:
    return x.round() if spec.mode == "nearest" else x.floor()


def _axis_taps(x: Tensor, size: int, axis: int, spec: Spec) -> list[Tap]:
    padding, order = spec.padding[axis], spec.derivative[axis]
    period = max(2 * extent(size, spec), 1)
    direction = torch.ones_like(x)

    # Linear and nearest fold the coordinate into the image. Cubic, and circular padding, fold
    # each tap instead, and the coordinate only has to become small enough for an integer.
    if padding == "circular":
        x = x.fmod(2 * size)  # an even period keeps the side that a tie rounds to
    elif spec.mode == "cubic" and padding == "reflection":
        x = x.fmod(period)
    elif spec.mode == "cubic" and padding == "border":
        x = x.clamp(-2, size + 1)
    elif padding != "constant":
        if padding == "reflection":
            x, direction = _reflect(x, period, spec)
        direction = torch.where((x > 0) & (x < size - 1), direction, 0)
        x = x.clamp(0, size - 1)

    first = _first_pixel(x, spec)
    taps = []
    for offset, polynomial in WEIGHTS[spec.mode].items():
        weight = _derivative(polynomial, order, x - first)
        if order:
            weight = weight * (direction * pixels_per_unit(size, axis, spec)) ** order
        index = first.long() + offset
        if padding == "circular":
            index = index.remainder(size)
        elif spec.mode == "cubic" and padding == "reflection":
            index = index.remainder(period)
            index = torch.minimum(index, period - (not spec.align_corners) - index)
        elif spec.mode == "cubic" and padding == "border":
            index = index.clamp(0, size - 1)
        taps.append(Tap(index.clamp(0, size - 1), weight, (index >= 0) & (index < size)))
    return taps


def _reflect(x: Tensor, period: int, spec: Spec) -> tuple[Tensor, Tensor]:
    """The mirrored coordinate, and its derivative of 1 or -1."""
    mirror = 0.0 if spec.align_corners else -0.5
    phase = (x - mirror).abs().fmod(period)
    returning = phase > period / 2
    direction = 1 - 2 * (returning ^ (x < mirror)).to(x.dtype)
    return torch.where(returning, period - phase, phase) + mirror, direction


def _derivative(polynomial: Sequence[float], order: int, t: Tensor) -> Tensor:
    value = torch.zeros_like(t)
    for power in reversed(range(order, len(polynomial))):
        value = value * t + polynomial[power] * math.perm(power, order)
    return value
