"""What the calls of the weighted family mean: their options, their checks and their results.

Kernels see the queries flattened to one axis Q, and every batch of 1 but the image's expanded.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch_ext.call.arguments import FLOATS, check_spatial, same_shape, show
from torch_ext.call.operands import check_operands
from torch_ext.call.shapes import common_batch, dense, image_of, known
from torch_ext.call.spec import MAX_RANK, Operand, Padding, Spec, widened

MAX_WINDOW = 2**16


class Level(NamedTuple):
    """One image of a deformable attention, and how many points each query and head takes in it."""

    sizes: tuple[int, ...]
    points: int


class Window(NamedTuple):
    """The options of a correlation: a linear Spec in pixels, and a radius per spatial axis."""

    spec: Spec
    radius: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(2 * each + 1 for each in self.radius)


def level_spec(rank: int, source: str = "pixel") -> Spec:
    """How a deformable attention samples each level."""
    padding: tuple[Padding, ...] = ("constant",)
    return Spec("linear", padding * rank, False, source, "xy", 0.0, (0,) * rank, False)


def levels_of(sizes: Sequence[int], points: Sequence[int]) -> tuple[Level, ...]:
    """From the flat list of lengths that the ops take."""
    rank = len(sizes) // max(len(points), 1)
    if not 1 <= rank <= MAX_RANK or rank * len(points) != len(sizes):
        raise ValueError(
            f"sizes must hold 1 to 3 lengths for each of {len(points)} levels, got {show(sizes)}"
        )
    return tuple(Level(tuple(sizes[rank * i : rank * (i + 1)]), n) for i, n in enumerate(points))


def check_floats(**operands: Operand | None) -> None:
    """All are floats, on one device."""
    (first, leader), *_ = present = [(name, each) for name, each in operands.items() if each]
    for name, each in present:
        if each.dtype not in FLOATS:
            raise TypeError(
                f"{name} must be float16, bfloat16, float32 or float64, got {each.dtype}; "
                f"convert it, as in {name}.float()"
            )
        if each.device != leader.device:
            raise ValueError(
                f"{first} is on {leader.device} and {name} on {each.device}; "
                f"move one of them, as in {name}.to({first}.device)"
            )


def check_shape(name: str, operand: Operand, wanted: Sequence[Any], reason: str) -> None:
    """A string in `wanted` stands for any length."""
    pairs = zip(operand.shape, wanted, strict=False)
    lengths = [got if isinstance(want, str) else want for got, want in pairs]
    if len(operand.shape) != len(wanted) or not same_shape(operand.shape, lengths):
        raise ValueError(f"{name} must be {show(wanted)} {reason}, got {show(operand.shape)}")


def shared_batch(**operands: Operand) -> int:
    """The batch size of operands of which any may have a batch of 1."""
    batch = 1
    for each in operands.values():
        batch = common_batch(batch, each.shape[0])
    if not all(
        known(x.shape[0] == 1) or same_shape(x.shape[:1], (batch,)) for x in operands.values()
    ):
        raise ValueError(
            f"{', '.join(operands)} must have the same batch size, or 1, "
            f"got {', '.join(show(each.shape) for each in operands.values())}"
        )
    return batch


def check_weights(image: Operand, grid: Operand, weights: Operand) -> None:
    """For `grid_sample`, whose other arguments have been checked."""
    check_floats(input=image, weights=weights)
    check_shape("weights", weights, ("N", *grid.shape[1:-1]), f"for grid {show(grid.shape)}")
    shared_batch(input=image, grid=grid, weights=weights)


def weigh_results(spec: Spec, image: Operand, grid: Operand, weights: Operand) -> list[Operand]:
    check_shape("weights", weights, ("N", "Q", "K"), "for the kernel")
    check_shape("the image", image, ("N", "C", *["length"] * spec.rank), "for the kernel")
    sums = image_of(spec, image, (weights.shape[0], image.shape[1], weights.shape[1]))
    _check_weighted(spec, image, sums, grid, weights)
    return [sums]


def weigh_backward_results(
    spec: Spec,
    image: Operand | None,
    sums: Operand,
    grid: Operand,
    weights: Operand | None,
    shape: Sequence[int] = (),
) -> list[Operand]:
    """The gradients for the image, of `shape` if it is absent, the grid and the weights."""
    image = image or sums._replace(shape=tuple(shape))
    _check_weighted(spec, image, sums, grid, weights)
    weights = weights or grid._replace(dtype=widened(sums.dtype))
    return [image_of(spec, image, image.shape), dense(grid), dense(weights, grid.shape[:-1])]


def _check_weighted(
    spec: Spec, image: Operand, sums: Operand, grid: Operand, weights: Operand | None
) -> None:
    check_floats(input=image, grid=grid, weights=weights)
    if spec.source not in ("normalized", "pixel") or spec.is_compound:
        raise ValueError(f"weights need a grid and one fill, got {spec.encode()!r}")
    check_shape("the sums", sums, ("N", "C", "Q"), "for the kernel")
    batch, _, queries = sums.shape
    check_shape("grid", grid, (batch, queries, "K", spec.rank), f"for sums {show(sums.shape)}")
    if weights:
        check_shape("weights", weights, grid.shape[:-1], f"for grid {show(grid.shape)}")
    check_operands(spec, image, sums._replace(shape=(*sums.shape, grid.shape[2])), grid, "input")


def attend_results(
    levels: Sequence[Level], value: Operand, locations: Operand, weights: Operand
) -> list[Operand]:
    check_floats(value=value, locations=locations, weights=weights)
    check_shape("value", value, ("N", "S", "heads", "C"), "with its levels flattened")
    batch, length, heads, channels = value.shape
    sizes, points = [level.sizes for level in levels], [level.points for level in levels]
    if any(known(each < 1) for size in sizes for each in size) or min(points) < 0:
        raise ValueError(f"sizes must be at least 1 and points at least 0, got {sizes}, {points}")
    total = sum(map(math.prod, sizes))
    if not same_shape((total,), (length,)):
        raise ValueError(
            f"sizes {sizes} come to {total} pixels, but value {show(value.shape)} has S = {length}"
        )
    reason = f"for value {show(value.shape)}, sizes {sizes} and points {points}"
    check_shape("locations", locations, (batch, "Q", heads, sum(points), len(sizes[0])), reason)
    check_shape("weights", weights, locations.shape[:-1], f"for locations {show(locations.shape)}")
    return [dense(value, (batch, locations.shape[1], heads, channels))]


def attend_backward_results(
    levels: Sequence[Level], value: Operand, locations: Operand, weights: Operand, grad: Operand
) -> list[Operand]:
    _check_gradient(grad, *attend_results(levels, value, locations, weights))
    return [dense(value), dense(locations), dense(weights)]


def correlate_results(
    window: Window, queries: Operand, image: Operand, centres: Operand
) -> list[Operand]:
    spec, radius = window
    check_floats(input=image, queries=queries, centres=centres)
    sampling = spec.mode, spec.source, spec.align_corners, spec.fill, any(spec.derivative)
    if sampling != ("linear", "pixel", True, 0, False) or spec.is_compound:
        raise ValueError(f"a correlation samples linearly in pixels, got {spec.encode()!r}")
    if len(radius) != spec.rank or min(radius) < 0 or math.prod(window.shape) > MAX_WINDOW:
        raise ValueError(
            f"radius must be an int of at least 0, or {spec.rank} of them, for a window of at most "
            f"{MAX_WINDOW} pixels, got {radius}"
        )
    check_shape("input", image, ("N", "C", *["length"] * spec.rank), "for the kernel")
    check_spatial(image.shape)
    check_shape("queries", queries, (*image.shape[:2], "Q"), f"for input {show(image.shape)}")
    batch, _, count = queries.shape
    check_shape("centres", centres, (batch, count, spec.rank), f"for queries {show(queries.shape)}")
    if queries.dtype != image.dtype:
        raise TypeError(
            f"queries and input must have one type, got {queries.dtype} and {image.dtype}; "
            "convert one, as in queries.to(input.dtype)"
        )
    return [dense(image, (batch, math.prod(window.shape), count))]


def correlate_backward_results(
    window: Window, queries: Operand, image: Operand, centres: Operand, grad: Operand
) -> list[Operand]:
    _check_gradient(grad, *correlate_results(window, queries, image, centres))
    spec = window.spec
    like_queries = spec._replace(channels_last=known(queries.strides[1] == 1))
    return [
        image_of(like_queries, queries, queries.shape),
        image_of(spec, image, image.shape),
        dense(centres),
    ]


def _check_gradient(grad: Operand, result: Operand) -> None:
    check_shape("the gradient", grad, result.shape, "like the result")
    if (grad.dtype, grad.device) != (result.dtype, result.device):
        raise TypeError(
            f"the gradient must be {result.dtype} on {result.device} like the result, "
            f"got {grad.dtype} on {grad.device}"
        )
