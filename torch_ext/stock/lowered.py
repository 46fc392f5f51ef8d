"""Pull and push as gathers and scatters, for any rank, mode and padding."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add, or_
from typing import Any

from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.spec import Spec
from torch_ext.stock.form import Capabilities
from torch_ext.stock.primitives import (
    Size,
    common_batch,
    frame,
    product,
    stack_last,
    surely_equal,
    where,
    with_batch,
)
from torch_ext.stock.sources import pixel_coordinates
from torch_ext.stock.taps import Axis, axis_taps


def pull(
    image: Tensor, grid: Tensor, points: Sequence[Size], spec: Spec, runtime: Capabilities
) -> Tensor:
    batch, channels = common_batch(image.shape[0], grid.shape[0]), image.shape[1]
    # One image for the whole batch is not copied: the batch becomes more points.
    shared = surely_equal(image.shape[0], 1) and not surely_equal(batch, 1)
    rows, count = (1, product([batch, *points])) if shared else (batch, product(points))
    flat = (1 if shared else grid.shape[0], 1, count)
    axes = _axes(grid, image.shape[2:], points, flat, spec, runtime)

    # A NaN or infinite fill cannot be weighted, so it is selected afterwards.
    weighable = MODES[spec.mode].rounds or math.isfinite(spec.fill)
    if any(axis.framed for axis in axes):
        image = frame(image, [axis.framed for axis in axes], spec.fill if weighable else 0)
    pixels = image.reshape(image.shape[0], channels, product([axis.size for axis in axes]))
    pixels = with_batch(pixels, rows)

    def interpolate(axes: Sequence[Axis], index: Tensor | None) -> Tensor:
        if not axes and index is not None:
            return pixels.gather(2, index.expand(rows, channels, count))
        steps = _steps(axes[0], index)
        return reduce(add, (_weigh(interpolate(axes[1:], i), weight) for i, weight in steps))

    samples = interpolate(axes, None)
    filled = _lost(axes) + ([] if weighable else _touching_frame(axes))
    if filled:
        samples = where(reduce(or_, filled), spec.fill, samples)
    if shared:
        return samples.reshape(channels, batch, *points).transpose(0, 1)
    return samples.reshape(batch, channels, *points)


def ballots(
    image: Tensor, grid: Tensor, points: Sequence[Size], spec: Spec, runtime: Capabilities
) -> tuple[Tensor, Tensor]:
    """Every tap's label `(N, C, *points, T)`, and its weight `(N or 1, 1, *points, T)`."""
    batch, channels = common_batch(image.shape[0], grid.shape[0]), image.shape[1]
    count = product(points)
    axes = _axes(grid, image.shape[2:], points, (grid.shape[0], 1, count), spec, runtime)
    if any(axis.framed for axis in axes):
        image = frame(image, [axis.framed for axis in axes], spec.fill)
    pixels = image.reshape(image.shape[0], channels, product([axis.size for axis in axes]))

    taps: list[tuple[Any, Any]] = [(None, None)]
    for axis in axes:
        taps = [
            (i, _weigh(own, weight)) for outer, weight in taps for i, own in _steps(axis, outer)
        ]  # type: ignore[arg-type]
    pixels = with_batch(pixels, batch)
    labels = stack_last(*(pixels.gather(2, i.expand(batch, channels, count)) for i, _ in taps))
    if lost := _lost(axes):
        labels = where(reduce(or_, lost).unsqueeze(3), spec.fill, labels)
    weights = stack_last(*(weight for _, weight in taps))
    return (
        labels.reshape(batch, channels, *points, len(taps)),
        weights.reshape(grid.shape[0], 1, *points, len(taps)),
    )


def push(
    samples: Tensor, grid: Tensor, shape: Sequence[Size], spec: Spec, runtime: Capabilities
) -> Tensor:
    (batch, channels, *sizes), points = shape, samples.shape[2:]
    count = product(points)
    axes = _axes(grid, sizes, points, (grid.shape[0], 1, count), spec, runtime)
    values = with_batch(samples, batch).reshape(batch, channels, count)
    if lost := _lost(axes):
        values = where(reduce(or_, lost), 0, values)

    def spread(image: Tensor, share: Tensor, axes: Sequence[Axis], index: Tensor | None) -> Tensor:
        if not axes and index is not None:
            return image.scatter_add(2, index.expand(batch, channels, count), share)
        for step, weight in _steps(axes[0], index):
            image = spread(image, _weigh(share, weight), axes[1:], step)
        return image

    framed_sizes = [axis.size for axis in axes]
    image = spread(values.new_zeros((batch, channels, product(framed_sizes))), values, axes, None)
    image = image.reshape(batch, channels, *framed_sizes)
    for dim, (axis, size) in enumerate(zip(axes, sizes, strict=True), start=2):
        if axis.framed:
            image = image.narrow(dim, 1, size)
    return image


def _axes(
    grid: Tensor,
    sizes: Sequence[Size],
    points: Sequence[Size],
    flat: Sequence[Size],
    spec: Spec,
    runtime: Capabilities,
) -> list[Axis]:
    coordinates = pixel_coordinates(grid, sizes, points, spec)
    return [
        axis_taps(x.reshape(*flat), size, axis, spec, runtime)
        for axis, (x, size) in enumerate(zip(coordinates, sizes, strict=True))
    ]


def _steps(axis: Axis, outer: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Each tap's weight, and its flat index over this axis and those before it."""
    start = None if outer is None else outer * axis.size
    for pixel, weight in axis.taps:
        yield pixel if start is None else start + pixel, weight


def _weigh(values: Tensor, weight: Tensor | None) -> Tensor:
    return values if weight is None else values * weight


def _lost(axes: Sequence[Axis]) -> list[Tensor]:
    return [axis.lost for axis in axes if axis.lost is not None]


def _touching_frame(axes: Sequence[Axis]) -> list[Tensor]:
    return [
        (pixel.eq(0) | pixel.eq(axis.size - 1)) & ~weight.eq(0)
        for axis in axes
        for pixel, weight in axis.taps
        if axis.framed and weight is not None
    ]
