"""Pull and push as gathers and scatters, for any rank, mode and padding."""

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
    numbers,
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
    weighable = MODES[spec.mode].rounds or spec.has_finite_fill
    pixels = with_batch(_flat_pixels(image, axes, spec if weighable else spec.without_fill()), rows)

    def interpolate(axes: Sequence[Axis], index: Tensor | None) -> Tensor:
        if not axes and index is not None:
            return pixels.gather(2, index.expand(rows, channels, count))
        steps = _steps(axes[0], index)
        return reduce(add, (_weigh(interpolate(axes[1:], i), weight) for i, weight in steps))

    samples = interpolate(axes, None)
    filled = _lost(axes) + ([] if weighable else _touching_frame(axes))
    if filled:
        lost = spec.without_fill() if any(spec.derivative) else spec  # the fill has no slope
        samples = _filled(samples, reduce(or_, filled), lost)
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
    pixels = with_batch(_flat_pixels(image, axes, spec), batch)

    taps: list[tuple[Any, Any]] = [(None, None)]
    for axis in axes:
        taps = [
            (index, own if weight is None else weight * own)
            for outer, weight in taps
            for index, own in _steps(axis, outer)
        ]
    labels = stack_last(*(pixels.gather(2, i.expand(batch, channels, count)) for i, _ in taps))
    if lost := _lost(axes):
        labels = _filled(labels, reduce(or_, lost).unsqueeze(3), spec)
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


def _flat_pixels(image: Tensor, axes: Sequence[Axis], spec: Spec) -> Tensor:
    """`(N, C, pixels)`, with a frame of the fill where the axes have one."""
    framed = [axis.framed for axis in axes]
    if any(framed) and len(spec.fills) > 1:
        outside = frame(image.new_zeros((1, 1, *image.shape[2:])), framed, 1).eq(1)
        image = _filled(frame(image, framed, 0), outside, spec)
    elif any(framed):
        image = frame(image, framed, spec.fill)
    return image.reshape(*image.shape[:2], product([axis.size for axis in axes]))


def _filled(values: Tensor, chosen: Tensor, spec: Spec) -> Tensor:
    """`values` `(N, C, ...)`, with each channel's fill in the `chosen` places."""
    fills = numbers(values, spec.fills).reshape(len(spec.fills), *[1] * (len(values.shape) - 2))
    if values.dtype.is_floating_point:
        return where(chosen, fills, values)
    # OpenVINO's Where may pass integers through float32, which rounds the large ones.
    return values * (~chosen).to(values.dtype) + fills * chosen.to(values.dtype)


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
