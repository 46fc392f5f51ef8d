"""The four public functions."""

from collections.abc import Sequence

from torch import Tensor

from torch_ext.call.arguments import check_tensors
from torch_ext.call.options import check_options, check_size
from torch_ext.dispatch.eager import call_op, sample


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool | None = None,
    *,
    coords: str = "normalized",
    order: str = "xy",
    fill: float = 0.0,
) -> Tensor:
    """Samples `input` at the coordinates in `grid`. A drop-in for `F.grid_sample`.

    Args:
        input: `(N, C, *spatial)` with D = 1, 2 or 3 spatial axes. Any float type, or integer or
            bool with "nearest".
        grid: `(N, *points, D)` with one or more point axes, of any float type. Either N may be 1.
        mode: "bilinear", "nearest" or "bicubic", in every rank.
        padding_mode: "zeros", "border", "reflection", "circular" or "constant"; or a tuple with
            one of them per grid component.
        align_corners: whether -1 and 1 are the centres of the outer pixels, not their outer
            edges. Reflection mirrors about the same places. None means False.
        coords: "normalized" for -1..1, or "pixel", in which integers are pixel centres.
        order: "xy" if the grid's first component indexes the last axis, "ij" if the first.
        fill: the value outside the image under "constant", and what a NaN coordinate gives.

    Returns:
        `(N, C, *points)` of the input's type; channels-last if the input is.
    """
    return sample(input, grid, mode, padding_mode, align_corners, coords, order, fill)


def warp(
    input: Tensor,
    flow: Tensor,
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    *,
    order: str = "xy",
    fill: float = 0.0,
) -> Tensor:
    """Returns `out[p] = input[p + flow[p]]`, without building a grid.

    `input` and the result are `(N, C, *spatial)`, and `flow` is `(N, D, *spatial)` in pixels.
    Zero flow returns a finite input exactly. Reflection mirrors about the outer pixel centres.
    The options are those of `grid_sample`.
    """
    return sample(
        input, flow, mode, padding_mode, align_corners=True, order=order, fill=fill, source="flow"
    )


def affine_sample(
    input: Tensor,
    theta: Tensor,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str | Sequence[str] = "zeros",
    align_corners: bool = False,
    *,
    fill: float = 0.0,
) -> Tensor:
    """Samples `input` at `F.affine_grid(theta, ...)`, without building that grid.

    `input` is `(N, C, *spatial)`, `theta` is `(N, D, D + 1)` and the result is `(N, C, *size)`:
    `size` holds the D spatial lengths alone. The options are those of `grid_sample`.
    """
    size = check_size(size)
    return sample(
        input, theta, mode, padding_mode, align_corners, fill=fill, source="affine", size=size
    )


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
    check_tensors(values=values, grid=grid)
    options = check_options(mode, padding_mode, align_corners, coords, order, 0)
    return call_op("splat", values, grid, check_size(size), *options[:5])
