"""From pixel coordinates to taps: the pixels that a sample reads, and their weights."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from operator import or_
from typing import NamedTuple

import torch
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec, coordinate_dtype, extent
from torch_ext.kernels.reference.sources import source_of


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
    per_axis, lost = [], torch.zeros((), dtype=torch.bool, device=grid.device)
    for axis, (x, lost_here) in enumerate(_coordinates(grid, sizes, points, dtype, spec)):
        per_axis.append(_axis_taps(torch.where(lost_here, 0, x), sizes[axis], axis, spec))
        lost = lost | lost_here
    return (_combine(taps, sizes, lost) for taps in product(*per_axis)), lost


def lost_samples(
    grid: Tensor, sizes: Sequence[int], points: Sequence[int], dtype: torch.dtype, spec: Spec
) -> Tensor:
    """The second result of `sample_taps` alone."""
    return reduce(or_, (lost for _, lost in _coordinates(grid, sizes, points, dtype, spec)))


def _coordinates(
    grid: Tensor, sizes: Sequence[int], points: Sequence[int], dtype: torch.dtype, spec: Spec
) -> Iterator[tuple[Tensor, Tensor]]:
    """Per axis: the pixel coordinates, and where they reach no pixel."""
    grid = grid.to(coordinate_dtype(spec, dtype, grid.dtype, sizes))
    for axis, x in enumerate(source_of(spec).pixels(grid, sizes, points, spec)):
        x = x.flatten(1).unsqueeze(1)
        yield x, _is_lost(x, sizes[axis], axis, spec)


def _combine(taps: Sequence[Tap], sizes: Sequence[int], lost: Tensor) -> Tap:
    index, weight, inside = taps[0]
    for tap, size in zip(taps[1:], sizes[1:], strict=True):
        index, weight, inside = index * size + tap.index, weight * tap.weight, inside & tap.inside
    return Tap(index, weight, inside & ~lost)


def _is_lost(x: Tensor, size: int, axis: int, spec: Spec) -> Tensor:
    if spec.padding[axis] == "border":
        return x.isnan()
    if spec.padding[axis] == "constant":
        first, offsets = _cell(x, spec), MODES[spec.mode].taps
        return ~((first >= -max(offsets)) & (first <= size - 1 - min(offsets)))
    return ~x.isfinite()


def _cell(x: Tensor, spec: Spec) -> Tensor:
    if not MODES[spec.mode].rounds:
        return x.floor()
    return (x + 0.5).floor() if SOURCES[spec.source].ties_up else x.round()


def _axis_taps(x: Tensor, size: int, axis: int, spec: Spec) -> list[Tap]:
    padding, order = spec.padding[axis], spec.derivative[axis]
    folds_taps = MODES[spec.mode].folds_taps
    period = max(2 * extent(size, spec.align_corners), 1)
    direction = torch.ones_like(x)

    # Where each tap is folded, as it always is under circular padding, the coordinate only has to
    # become small enough for an integer. Otherwise the coordinate itself is folded into the image.
    if padding == "circular":
        x = x.fmod(2 * size)  # an even period keeps the side that a tie rounds to
    elif folds_taps and padding == "reflection":
        x = x.fmod(period)
    elif folds_taps and padding == "border":
        x = x.clamp(-2, size + 1)
    elif padding != "constant":
        if padding == "reflection":
            x, direction = _reflect(x, period, spec)
        direction = torch.where((x > 0) & (x < size - 1), direction, 0)
        x = x.clamp(0, size - 1)

    first = _cell(x, spec)
    taps = []
    for offset, polynomial in MODES[spec.mode].taps.items():
        weight = _derivative(polynomial, order, x - first)
        if order:
            weight = weight * (direction * spec.pixels_per_unit(size, axis)) ** order
        index = first.long() + offset
        if padding == "circular":
            index = index.remainder(size)
        elif folds_taps and padding == "reflection":
            index = index.remainder(period)
            index = torch.minimum(index, period - (not spec.align_corners) - index)
        elif folds_taps and padding == "border":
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
