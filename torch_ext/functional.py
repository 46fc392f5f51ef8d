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
    """Samples `input` at the coordinates in `grid`. It is a drop-in for `F.grid_sample`.

    Args:
        input: `(N, C, *spatial)`, with D = 1, 2 or 3 spatial axes. It may hold any float type, or
            integers of 8 or 16 bits; with "nearest" or "label", any integer type or bool.
        grid: `(N, *points, D)`, with one or more point axes, of any float type. Either N may be 1,
            and is then shared by the other's batch.
        mode: "bilinear", "nearest", "bicubic", "bspline" (which reads `spline_coefficients`) or
            "label" (for label maps). Each works in 1-D, 2-D and 3-D.
        padding_mode: what lies outside: "zeros", "border", "reflection", "circular" or "constant".
            A tuple gives one per component of the coordinates.
        align_corners: whether -1 and 1 are the centres of the outer pixels, not their outer edges.
            Reflection mirrors about the same places. None means False.
        coords: "normalized" for -1 to 1, or "pixel", in which integers are pixel centres.
        order: "xy" if a coordinate's first component is along the last axis, as in torch; "ij" if
            it is along the first spatial axis.
        fill: the value outside under "constant", and what a NaN coordinate gives: one number, or
            one per channel.
        weights: `(N, *points)`, for a float input. The samples are multiplied by it and summed over
            the last point axis, without being stored. The fill is weighted like any sample, but a
            weight of zero adds nothing, even to a NaN fill.
        nodata: a value that marks holes in the input, such as NaN. Holes are left out of the
            interpolation, and the result is `nodata` where less than half of the weight remains. It
            is refused with a `fill`, `weights`, "bspline" and "label".

    Returns:
        `(N, C, *points)` of the input's type, and channels-last if the input is. With `weights`, it
        lacks the last point axis.

    Example:
        >>> import torch, torch_ext
        >>> image = torch.tensor([[[[0.0, 10.0], [20.0, 30.0]]]])
        >>> grid = torch.tensor([[[-1.0, -1.0], [1.0, -1.0], [0.0, 0.0]]])  # three (x, y)
        >>> torch_ext.grid_sample(image, grid, align_corners=True)
        tensor([[[ 0., 10., 15.]]])
        >>> rows_and_columns = torch.tensor([[[1.0, 0.0], [1.0, 0.5]]])
        >>> torch_ext.grid_sample(image, rows_and_columns, coords="pixel", order="ij")
        tensor([[[20., 25.]]])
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

    `apply(input, grid, mode, padding_mode, align_corners)` is `grid_sample` with those arguments,
    for code that calls a Function.

    Args:
        input: `(N, C, *spatial)`, with D = 1, 2 or 3 spatial axes.
        grid: `(N, *points, D)`, from -1 to 1 and x first. The result is `(N, C, *points)`.
        mode: "bilinear", "nearest", "bicubic", "bspline" (which reads `spline_coefficients`) or
            "label" (for label maps). Each works in 1-D, 2-D and 3-D.
        padding_mode: what lies outside: "zeros", "border", "reflection", "circular" or "constant".
            A tuple gives one per component of the coordinates.
        align_corners: whether -1 and 1 are the centres of the outer pixels, not their outer edges.
            Reflection mirrors about the same places. None means False.

    Example:
        >>> import torch, torch_ext
        >>> row, middle = torch.tensor([[[10.0, 20.0]]]), torch.zeros(1, 1, 1)
        >>> torch_ext.GridSampleFunction.apply(row, middle, "bilinear", "zeros", False)
        tensor([[[15.]]])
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
    """Warps an image by an optical flow: `out[p] = input[p + flow[p]]`.

    This is backward warping: given the flow from frame 1 to frame 2, it moves frame 2 onto frame 1.
    `forward_warp` goes the other way. No grid is stored, forward or backward, and zero flow returns
    a finite input exactly.

    Args:
        input: `(N, C, *spatial)`, with D = 1, 2 or 3 spatial axes. It may hold any float type, or
            integers of 8 or 16 bits; with "nearest" or "label", any integer type or bool.
        flow: `(N, D, *spatial)`, in pixels and by default x first. Either N may be 1.
        mode: "bilinear", "nearest", "bicubic", "bspline" (which reads `spline_coefficients`) or
            "label" (for label maps). Each works in 1-D, 2-D and 3-D.
        padding_mode: what lies outside: "zeros", "border", "reflection", "circular" or "constant".
            A tuple gives one per component of the coordinates. Reflection mirrors about the outer
            pixels' centres.
        order: "xy" if the flow's first channel moves along the last axis; "ij" if it moves along
            the first spatial axis, as in MONAI.
        fill: the value outside under "constant", and what a NaN coordinate gives: one number, or
            one per channel. NaN marks the pixels that come from outside.
        nodata: a value that marks holes in the input, such as NaN. Holes are left out of the
            interpolation, and the result is `nodata` where less than half of the weight remains.

    Returns:
        `(N, C, *spatial)` of the input's type.

    Example:
        >>> import torch, torch_ext
        >>> image = torch.tensor([[[[10.0, 20.0, 30.0], [40.0, 50.0, 60.0]]]])
        >>> flow = torch.zeros(1, 2, 2, 3)
        >>> flow[:, 0] = 1  # each pixel reads its right neighbour
        >>> torch_ext.warp(image, flow)
        tensor([[[[20., 30.,  0.],
                  [50., 60.,  0.]]]])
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
    """Applies an affine map, as `F.affine_grid` followed by `F.grid_sample` does.

    It stores no grid, except for forward mode and second derivatives. It works in pixels, so the
    identity returns a finite input exactly, and an exact tie stays one where `F.affine_grid` rounds
    it to either side. For a matrix in pixels, use `resample`.

    Args:
        input: `(N, C, *spatial)`, with D = 1, 2 or 3 spatial axes. It may hold any float type, or
            integers of 8 or 16 bits; with "nearest" or "label", any integer type or bool.
        theta: `(N, D, D + 1)`, from the result's coordinates to the input's, both from -1 to 1 and
            x first. Either N may be 1. It may be a list or an array, as `resample`'s matrix may.
        size: the result's D spatial lengths, in the order of its axes, such as `(H, W)`. Unlike
            `F.affine_grid`'s, it has no N or C.
        mode: "bilinear", "nearest", "bicubic", "bspline" (which reads `spline_coefficients`) or
            "label" (for label maps). Each works in 1-D, 2-D and 3-D.
        padding_mode: what lies outside: "zeros", "border", "reflection", "circular" or "constant".
            A tuple gives one per component of the coordinates.
        align_corners: whether -1 and 1 are the centres of the outer pixels, not their outer edges.
            Reflection mirrors about the same places.
        fill: the value outside under "constant", and what a NaN coordinate gives: one number, or
            one per channel.
        nodata: a value that marks holes in the input, such as NaN. Holes are left out of the
            interpolation, and the result is `nodata` where less than half of the weight remains.

    Returns:
        `(N, C, *size)` of the input's type.

    Example:
        >>> import torch, torch_ext
        >>> image = torch.tensor([[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]]])
        >>> mirror = torch.tensor([[[-1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]])
        >>> torch_ext.affine_sample(image, mirror, (2, 3))
        tensor([[[[3., 2., 1.],
                  [6., 5., 4.]]]])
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
    """Transforms an image by a matrix in pixels, like OpenCV's `warpAffine` and `warpPerspective`.

    Each output pixel is sampled where `matrix` takes it, and no grid is built. Integers are pixel
    centres. The matrix maps output to input, so invert one that maps the other way.

    Args:
        input: `(N, C, *spatial)`, with D = 1, 2 or 3 spatial axes. It may hold any float type, or
            integers of 8 or 16 bits; with "nearest" or "label", any integer type or bool.
        matrix: `(N, D, D + 1)`, or `(N, D + 1, D + 1)` and then projective; N may be left out. A
            divisor of zero gives the fill. A list, an array or an integer tensor is taken as
            float64, except a float32 array, which is the one to use in an export for TensorRT or
            OpenVINO.
        size: the result's D spatial lengths, in the order of its axes, such as `(H, W)`.
        mode: "bilinear", "nearest", "bicubic", "bspline" (which reads `spline_coefficients`) or
            "label" (for label maps). Each works in 1-D, 2-D and 3-D. "nearest" rounds ties up, as
            SciPy does, so a half-pixel crop drops no column.
        padding_mode: what lies outside: "zeros", "border", "reflection", "circular" or "constant".
            A tuple gives one per component of the coordinates. Reflection mirrors about the outer
            pixels' centres.
        order: with "xy" the matrix is OpenCV's under `WARP_INVERSE_MAP`, and with "ij" it is
            SciPy's and NiBabel's.
        fill: the value outside under "constant", and what a NaN coordinate gives: one number, or
            one per channel.
        supersample: k, or one k per component, antialiases a reduction by that factor. It averages
            k samples per axis, at the offsets `(i + 0.5) / k - 0.5` from each output pixel, and at
            most 16,384 in all. Where a gradient is needed, those samples are held for a moment.
            This is a box filter, like OpenCV's `INTER_AREA`; for PIL's wider one, use
            `F.interpolate(..., antialias=True)`.
        nodata: a value that marks holes in the input, such as NaN. Holes are left out of the
            interpolation, and the result is `nodata` where less than half of the weight remains.

    Returns:
        `(N, C, *size)` of the input's type.

    Example:
        >>> import torch, torch_ext
        >>> photo = torch.tensor([[[[10, 20, 30, 40], [50, 60, 70, 80]]]], dtype=torch.uint8)
        >>> torch_ext.resample(photo, [[1, 0, 2], [0, 1, 0]], (2, 3))  # a crop from x = 2
        tensor([[[[30, 40,  0],
                  [70, 80,  0]]]], dtype=torch.uint8)
        >>> half = [[2, 0, 0.5], [0, 2, 0.5]]
        >>> torch_ext.resample(photo, half, (1, 2), supersample=2)  # the means of 2×2 blocks
        tensor([[[[35, 55]]]], dtype=torch.uint8)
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
    """Prepares an image for `mode="bspline"`, so that the spline passes through its pixels.

    That mode reads cubic B-spline coefficients, and blurs pixels that it is given directly. Pass
    the options that you will sample with. This prefilter is differentiable, and a NaN pixel may
    spoil the coefficients of its whole image.

    Under "zeros" and "constant" it is the coefficients that equal the fill outside, so the spline
    takes two pixels to reach it: beside a flat row of 100, the first pixel outside is 21.13, not 0.
    SciPy's edges differ. Its "grid-constant" pads the pixels before it filters them, and its
    "constant" mirrors them and cuts off at the outer centres.

    Args:
        input: `(N, C, *spatial)`, with 1, 2 or 3 spatial axes.
        padding_mode: what lies outside: "zeros", "border", "reflection", "circular" or "constant".
            A tuple gives one per component of the coordinates.
        align_corners: whether reflection mirrors about the outer pixels' centres, not their edges.
            Use True for `warp` and `resample`.
        order: "xy" if a tuple of paddings begins with the last axis, "ij" if with the first.
        fill: the value outside under "constant": one number, or one per channel. With NaN or an
            infinity, the coefficients are those of a mirrored image. Each sample that reaches
            outside is then the fill, and the others show no ringing from the edge.

    Returns:
        The coefficients, with the input's shape and its float type, or float32 for integers.

    Example:
        >>> import torch, torch_ext
        >>> row, still = torch.tensor([[[6.0, 6.0, 12.0, 6.0, 6.0]]]), torch.zeros(1, 1, 5)
        >>> torch_ext.warp(row, still, "bspline", "reflection").round(decimals=3)  # blurred
        tensor([[[ 6.,  7., 10.,  7.,  6.]]])
        >>> coefficients = torch_ext.spline_coefficients(row, "reflection", align_corners=True)
        >>> torch_ext.warp(coefficients, still, "bspline", "reflection").round(decimals=3)
        tensor([[[ 6.,  6., 12.,  6.,  6.]]])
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
    """Multi-scale deformable attention, as in Deformable DETR's and mmcv's `MSDeformAttnFunction`.

    For each query and head, it adds up weighted linear samples of several feature maps, with zeros
    outside them. The samples are never stored, and only the inputs are kept for the backward. The
    maps have D = 1, 2 or 3 axes, and any N may be 1.

    Args:
        value: `(N, S, heads, C)`, the levels flattened one after another into S pixels.
        sizes: each level's spatial size, such as `[(H, W), ...]`, or an integer tensor of them. A
            list is better on a GPU, because reading a tensor waits for it.
        locations: `(N, Q, heads, levels, P, D)`: P points per level for each of Q queries. They are
            x first, with 0 and 1 at a level's outer edges.
        weights: `(N, Q, heads, levels, P)`, the attention weights.
        points: a count of points per level, such as `[3, 6, 3]`. The two axes `levels, P` are then
            one, of length `sum(points)`.

    Returns:
        `(N, Q, heads * C)` of the value's type.

    Example:
        >>> import torch, torch_ext
        >>> value = torch.tensor([1.0, 2.0, 3.0, 4.0, 100.0]).view(1, 5, 1, 1)  # 2×2, then 1×1
        >>> centres = torch.full((1, 1, 1, 2, 1, 2), 0.5)  # one point on each level
        >>> weights = torch.ones(1, 1, 1, 2, 1)
        >>> torch_ext.deformable_attention(value, [(2, 2), (1, 1)], centres, weights)
        tensor([[[102.5000]]])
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
    """Computes a local cost volume, or RAFT's correlation lookup, without the volume of all pairs.

    Each entry is the dot product of a query with the linear sample of `input` at the query's centre
    plus a whole offset. The samples are never stored, and only the inputs are kept for the
    backward. Any N may be 1.

    Where a centre is exactly on a pixel in a mirrored or clamped region, its gradient may be that
    of either side, or 0. On backends other than "cpu", a NaN pixel just past the window of a centre
    that is exactly on a pixel may show in it, under a weight of zero.

    Args:
        queries: `(N, C, *points)`, such as the first frame's features.
        input: `(N, C, *spatial)` of the same float type, with D = 1, 2 or 3 spatial axes, such as
            the second frame's features.
        centres: `(N, *points, D)` in pixels. With None, the queries have the input's size and each
            looks around its own position. That is the cost volume of PWC-Net and FlowNet.
        radius: the largest offset, or one per component: `(4, 0)` looks along a row. The window may
            hold 65,536 pixels.
        padding_mode: what lies outside: "zeros", "border", "reflection" (about the outer pixels'
            centres) or "circular". A tuple gives one per component.
        order: "xy" if the first component of `centres` and `radius` is along the last axis; "ij" if
            it is along the first spatial axis.

    Returns:
        `(N, *window, *points)`, not divided by C or its root. The window's axes are in the input's
        order, each `2 * radius + 1` long. RAFT's channels run x first, so transpose the window for
        its weights.

    Example:
        >>> import torch, torch_ext
        >>> first = torch.ones(1, 1, 3, 3)
        >>> second = torch.arange(9.0).view(1, 1, 3, 3)
        >>> costs = torch_ext.correlate(first, second, None, 1)
        >>> costs.shape  # (N, dy, dx, H, W)
        torch.Size([1, 3, 3, 3, 3])
        >>> costs[0, :, :, 0, 0]  # the window around the top left pixel
        tensor([[0., 0., 0.],
                [0., 0., 1.],
                [0., 3., 4.]])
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
    """Scatters values into an image at given coordinates. This is forward warping, or splatting.

    Each value is added into the pixels that `grid_sample` would read at its coordinate, with the
    same weights, so this is the adjoint of `grid_sample`. To splat an image along an optical flow,
    use `forward_warp`.

    Args:
        values: `(N, C, *points)`, of a float type; with "nearest", also integers.
        grid: `(N, *points, D)`, where each value goes, for D = 1, 2 or 3. Either N may be 1.
        size: the result's D spatial lengths, in the order of its axes, such as `(H, W)`.
        mode: "bilinear", "nearest", "bicubic" or "bspline".
        padding_mode: "zeros" and "constant" drop what lands outside. "border", "reflection" and
            "circular" fold it back in. A tuple gives one per component.
        align_corners: whether -1 and 1 are the centres of the outer pixels, not their outer edges.
            Reflection mirrors about the same places.
        coords: "normalized" for -1 to 1, or "pixel", in which integers are pixel centres.
        order: "xy" if a coordinate's first component is along the last axis, as in torch; "ij" if
            it is along the first spatial axis.

    Returns:
        `(N, C, *size)` of the values' type. Pixels that nothing reaches are 0.

    Example:
        >>> import torch, torch_ext
        >>> values = torch.tensor([[[8.0, 1.0]]])
        >>> places = torch.tensor([[[0.25, 0.0], [2.0, 1.0]]])  # two (x, y)
        >>> torch_ext.splat(values, places, (2, 3), coords="pixel")
        tensor([[[[6., 2., 0.],
                  [0., 0., 1.]]]])
    """
    options = check_size(size), mode, padding_mode, align_corners, coords, order, 0.0
    return call(SPLAT, options, values, grid)
