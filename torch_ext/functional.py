"""The public functions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.autograd.function import FunctionMeta

from torch_ext.call.arguments import check_image, check_tensors, same_shape, show
from torch_ext.call.conversions import as_fill, as_matrix
from torch_ext.call.options import Fill, check_counts, check_size
from torch_ext.dispatch.autograd import KernelFunction
from torch_ext.dispatch.eager import call
from torch_ext.dispatch.torch_private import shape_to_check
from torch_ext.operations.attend import ATTENTION
from torch_ext.operations.correlate import CORRELATE
from torch_ext.operations.nodata import around_holes
from torch_ext.operations.prefilter import COEFFICIENTS
from torch_ext.operations.pull_push_slope import pull
from torch_ext.operations.sample import AFFINE_SAMPLE, GRID_SAMPLE, RESAMPLE, WARP, WITH_WEIGHTS
from torch_ext.operations.splat import SPLAT


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool | None = None,
    *,
    coords: str = "normalized",
    order: str = "xy",
    fill: Fill = 0.0,
    weights: Tensor | None = None,
    nodata: float | None = None,
) -> Tensor:
    """Samples `input` at the coordinates in `grid`. A drop-in for `F.grid_sample`.

    Args:
        input: `(N, C, *spatial)` with D = 1, 2 or 3 spatial axes. Any float type, or integers of
            8 or 16 bits; with "nearest" or "label", any integer type or bool.
        grid: `(N, *points, D)` with one or more point axes, of any float type. Either N may be 1.
        mode: "bilinear", "nearest", "bicubic", "bspline" or "label", in every rank.
        padding_mode: "zeros", "border", "reflection", "circular" or "constant"; or a tuple with
            one of them per grid component.
        align_corners: whether -1 and 1 are the centres of the outer pixels, not their outer
            edges. Reflection mirrors about the same places. None means False.
        coords: "normalized" for -1..1, or "pixel", in which integers are pixel centres.
        order: "xy" if the grid's first component indexes the last axis, "ij" if the first.
        fill: the value outside the image under "constant", and what a NaN coordinate gives; or a
            sequence with one per channel. A tensor is read as numbers, and gets no gradient.
        weights: `(N, *points)`. The samples are multiplied by it and summed over the last point
            axis, which the result then lacks. They are never stored.
        nodata: the value that marks holes, such as NaN. Those pixels and the outside are left out,
            and the other weights scaled to sum to 1. With less than half left, the result is it.

    Returns:
        `(N, C, *points)` of the input's type; channels-last if the input is.
    """
    if nodata is not None:
        if weights is not None:
            raise ValueError("nodata cannot be used with weights; sample first, and then add up")
        rest: Any = {"align_corners": align_corners, "coords": coords, "order": order}
        sample = partial(grid_sample, grid=grid, mode=mode, **rest)
        return around_holes(sample, input, grid, nodata, mode, padding_mode, fill)
    options = mode, padding_mode, align_corners, coords, order, as_fill(fill)
    if weights is None:
        return call(GRID_SAMPLE, options, input, grid)
    return call(WITH_WEIGHTS, options, input, grid, weights)


class _OwnApply(FunctionMeta):
    """torch.compile goes past the `apply` of a Function whose metaclass is exactly torch's."""


@pull.recorded_by
class GridSampleFunction(KernelFunction, torch.autograd.Function, metaclass=_OwnApply):
    """The autograd Function behind `grid_sample`, `warp` and `affine_sample`.

    `apply(input, grid, mode, padding_mode, align_corners)` samples `input` `(N, C, *spatial)` at
    `grid` `(N, *points, D)` and returns `(N, C, *points)`, as `grid_sample` does.
    """

    @classmethod
    def apply(  # type: ignore[override]
        cls,
        input: Tensor,
        grid: Tensor,
        mode: str = "bilinear",
        padding_mode: str | Sequence[str] = "zeros",
        align_corners: bool | None = None,
    ) -> Tensor:
        return grid_sample(input, grid, mode, padding_mode, align_corners)


def warp(
    input: Tensor,
    flow: Tensor,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    *,
    order: str = "xy",
    fill: Fill = 0.0,
    nodata: float | None = None,
) -> Tensor:
    """Returns `out[p] = input[p + flow[p]]`, without building a grid.

    `input` and the result are `(N, C, *spatial)`, and `flow` is `(N, D, *spatial)` in pixels.
    Zero flow returns a finite input exactly. Reflection mirrors about the outer pixel centres.
    The options are those of `grid_sample`.
    """
    if nodata is not None:
        sample = partial(warp, flow=flow, mode=mode, order=order)
        return around_holes(sample, input, flow, nodata, mode, padding_mode, fill)
    options = "flow", (), (), mode, padding_mode, True, "pixel", order, as_fill(fill)
    return call(WARP, options, input, flow)


def affine_sample(
    input: Tensor,
    theta: Tensor | ArrayLike,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool = False,
    *,
    fill: Fill = 0.0,
    nodata: float | None = None,
) -> Tensor:
    """Samples `input` at `F.affine_grid(theta, ...)`, without building that grid.

    `input` is `(N, C, *spatial)`, `theta` is `(N, D, D + 1)` and the result is `(N, C, *size)`:
    `size` holds the D spatial lengths alone. The options are those of `grid_sample`.
    """
    size, theta, fill = check_size(size), as_matrix("theta", theta, input), as_fill(fill)
    if nodata is not None:
        rest: Any = {"size": size, "mode": mode, "align_corners": align_corners}
        sample = partial(affine_sample, theta=theta, **rest)
        return around_holes(sample, input, theta, nodata, mode, padding_mode, fill)
    options = "affine", size, (), mode, padding_mode, align_corners, "normalized", "xy", fill
    return call(AFFINE_SAMPLE, options, input, theta)


def resample(
    input: Tensor,
    matrix: Tensor | ArrayLike,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    *,
    order: str = "xy",
    fill: Fill = 0.0,
    supersample: int | Sequence[int] = 1,
    nodata: float | None = None,
) -> Tensor:
    """Samples `input` where `matrix` takes each output pixel. Integers are pixel centres.

    Args:
        input: `(N, C, *spatial)`.
        matrix: `(N, D, D + 1)`, or `(N, D + 1, D + 1)` and then projective; N may be left out.
            It may be a list or an array. Python's numbers and integers are taken as float64.
            With "xy" it is OpenCV's under `WARP_INVERSE_MAP`, and with "ij" SciPy's and NiBabel's.
        size: the result's D spatial lengths, in the order of its axes.
        supersample: how many samples to average per output pixel, along each axis or one count per
            component. It antialiases a reduction by that factor.

    The other options are those of `grid_sample`. Reflection mirrors about the outer centres,
    "nearest" rounds ties up, and a divisor of zero gives the fill.
    """
    matrix, fill = as_matrix("matrix", matrix, input), as_fill(fill)
    check_tensors(input=input, matrix=matrix)
    size, counts = check_size(size), check_counts("supersample", supersample, least=1)
    if nodata is not None:
        rest: Any = {"size": size, "mode": mode, "order": order, "supersample": counts}
        sample = partial(resample, matrix=matrix, **rest)
        return around_holes(sample, input, matrix, nodata, mode, padding_mode, fill, counts)
    batched, rank = matrix[None] if matrix.dim() == 2 else matrix, input.dim() - 2
    shape = tuple(map(int, shape_to_check(batched)[1:]))
    if rank == len(size) and shape not in ((rank, rank + 1), (rank + 1, rank + 1)):
        raise ValueError(
            f"matrix must be (N, {rank}, {rank + 1}) or (N, {rank + 1}, {rank + 1}), with or "
            f"without N, for input {show(input.shape)}, got {show(matrix.shape)}"
        )
    source = "homography" if shape[:1] == shape[1:] else "matrix"
    options = source, size, counts, mode, padding_mode, True, "pixel", order, fill
    return call(RESAMPLE, options, input, batched)


def spline_coefficients(
    input: Tensor,
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool = False,
    *,
    order: str = "xy",
    fill: Fill = 0.0,
) -> Tensor:
    """The coefficients with which `mode="bspline"` passes through the pixels of `input`.

    Sample them under the same options; for `warp` and `resample` that is `align_corners=True`.
    The result has the input's shape and its float type, or float32 for integers.
    """
    return call(COEFFICIENTS, (padding_mode, align_corners, order, as_fill(fill)), input)


def deformable_attention(
    value: Tensor,
    sizes: Sequence[Sequence[int]] | Tensor,
    locations: Tensor,
    weights: Tensor,
    *,
    points: Sequence[int] | None = None,
) -> Tensor:
    """Multi-scale deformable attention: per query and head, a weighted sum of linear samples.

    Args:
        value: `(N, S, heads, C)`, the levels flattened one after another. Outside them is zero.
        sizes: each level's spatial size, such as `[(H, W), ...]`, or an integer tensor of them.
            Reading a tensor waits for its device.
        locations: `(N, Q, heads, levels, P, D)`, x first, with 0 and 1 at a level's outer edges.
        weights: `(N, Q, heads, levels, P)`.
        points: a count per level. The two axes `levels, P` are then one, of length `sum(points)`.

    Returns:
        `(N, Q, heads * C)` of the value's type.
    """
    if isinstance(sizes, np.ndarray):
        sizes = sizes.tolist()
    elif isinstance(sizes, Tensor) and sizes.dim() == 2 and not sizes.is_floating_point():
        sizes = [row.unbind() for row in sizes] if torch.jit.is_tracing() else sizes.tolist()
    if not isinstance(sizes, Sequence) or not sizes:
        raise TypeError(
            f"sizes must list each level's size, such as [(H, W), ...], or be an integer tensor "
            f"(levels, D), got {sizes!r}"
        )
    levels = [check_size(level, "each entry of sizes") for level in sizes]
    counts = () if points is None else check_counts("points", points, least=0)
    return call(ATTENTION, (counts, *levels), value, locations, weights)


def correlate(
    queries: Tensor,
    input: Tensor,
    centres: Tensor | None,
    radius: int | Sequence[int],
    padding_mode: str | Sequence[str] = "zeros",
    *,
    order: str = "xy",
) -> Tensor:
    """Each query's dot product with the linear samples in a window, without a correlation volume.

    Args:
        queries: `(N, C, *points)`.
        input: `(N, C, *spatial)`, of the same type.
        centres: `(N, *points, D)` in pixels. The window is the centre plus each whole offset.
            With None, the queries have the input's size and each looks around its own position,
            which gives a cost volume.
        radius: the largest offset, or one per component: `(4, 0)` is stereo.
        padding_mode: as in `warp`, but for "constant".

    Returns:
        `(N, *window, *points)`, unscaled. The window's axes are in the input's order, each
        `2 * radius + 1` long.
    """
    options = check_counts("radius", radius, least=0), padding_mode, order
    if centres is None:
        centres = _own_positions(queries, input, order)
    return call(CORRELATE, options, queries, input, centres)


def _own_positions(queries: Tensor, input: Tensor, order: str) -> Tensor:
    check_tensors(queries=queries, input=input)
    check_image(shape_to_check(input))
    if not same_shape(shape_to_check(queries)[2:], shape_to_check(input)[2:]):
        raise ValueError(
            f"without centres, queries must be {show(('N', *input.shape[1:]))} like the input, "
            f"got {show(queries.shape)}"
        )
    lines = [torch.arange(length, device=input.device).float() for length in input.shape[2:]]
    per_axis = torch.meshgrid(lines, indexing="ij")
    return torch.stack(per_axis[::-1] if order == "xy" else per_axis, -1).unsqueeze(0)


def splat(
    values: Tensor,
    grid: Tensor,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool = False,
    *,
    coords: str = "normalized",
    order: str = "xy",
) -> Tensor:
    """Adds each value into the pixels that `grid_sample` would read, with the same weights.

    This is the adjoint of `grid_sample`, whose options it has. `values` is `(N, C, *points)`,
    `grid` is `(N, *points, D)`, and the result is `(N, C, *size)` for D spatial lengths `size`.
    """
    options = check_size(size), mode, padding_mode, align_corners, coords, order, 0.0
    return call(SPLAT, options, values, grid)
