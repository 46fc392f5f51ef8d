"""Routes torchvision's v2 `affine`, `rotate`, `perspective` and `elastic` on the CPU.

Masks, videos and the random transforms all end in these four kernels. Each runs its own code, with
ours for the helpers that build a grid and sample it. So its checks and errors are its own.
"""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext.call.arguments import INTEGER_PIXELS
from torch_ext.call.options import as_tuple, check_fill_fits
from torch_ext.dispatch.choice import has_fast_kernels
from torch_ext.dispatch.torch_private import are_plain
from torch_ext.patching import tally
from torch_ext.patching.routing import Route, _gridwarp_originals, proof_numbers, proved
from torch_ext.patching.samplers import NO_KERNELS, UNUSUAL
from torch_ext.patching.torchvision_pixels import LazyGrid, transformed

BLENDED = (torch.float32, torch.float64, *INTEGER_PIXELS)
TYPES = {"bilinear": BLENDED, "nearest": (*BLENDED, torch.bool, torch.int32, torch.int64)}


def affine_image(
    image: Any,
    angle: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any,
    fill: Any,
    center: Any,
) -> Tensor:
    call = image, angle, translate, scale, shear, interpolation, fill, center
    return _gridwarp_transform("affine", _gridwarp_originals["affine_image"], *call)


def rotate_image(
    image: Any, angle: Any, interpolation: Any, expand: Any, center: Any, fill: Any
) -> Tensor:
    call = image, angle, interpolation, expand, center, fill
    return _gridwarp_transform("rotate", _gridwarp_originals["rotate_image"], *call)


def perspective_image(
    image: Any, startpoints: Any, endpoints: Any, interpolation: Any, fill: Any, coefficients: Any
) -> Tensor:
    call = image, startpoints, endpoints, interpolation, fill, coefficients
    return _gridwarp_transform("perspective", _gridwarp_originals["perspective_image"], *call)


def elastic_image(image: Any, displacement: Any, interpolation: Any, fill: Any) -> Tensor:
    call = image, displacement, interpolation, fill
    return _gridwarp_transform("elastic", _gridwarp_originals["elastic_image"], *call)


def _gridwarp_transform(name: str, kernel: Any, image: Any, *rest: Any) -> Tensor:
    if is_dynamo_compiling() or not are_plain(image):
        reason = "it was being compiled, exported or transformed"
    elif not image.is_cpu:
        reason = "our kernels have not been timed against torchvision's on CUDA"
    elif torch.is_autocast_enabled("cpu"):
        reason = "it ran under autocast"
    elif not has_fast_kernels("cpu"):
        reason = NO_KERNELS
    else:
        return _with_our_helpers(kernel, name)(image, *rest)
    tally.count(f"torchvision's {name}", reason)
    return kernel(image, *rest)


def _with_our_helpers(kernel: Any, name: str) -> Callable[..., Tensor]:
    """Only the kernel sees them, so that no other caller is handed a `LazyGrid`."""
    theirs = kernel.__globals__
    ours = {
        "_affine_grid": partial(_affine_grid, theirs["_affine_grid"]),
        "_perspective_grid": partial(_perspective_grid, theirs["_perspective_grid"]),
        "_apply_grid_transform": partial(_apply, theirs["_apply_grid_transform"], name),
    }
    return FunctionType(kernel.__code__, theirs | ours, argdefs=kernel.__defaults__)


def _affine_grid(theirs: Any, theta: Tensor, w: int, h: int, ow: int, oh: int) -> LazyGrid:
    """Theta is in pixels, from one image's centre to the other's."""
    (a, b, c), (d, e, f) = theta[0].tolist()
    x, y = (ow - 1) / 2, (oh - 1) / 2
    rows = [a, b, c + (w - 1) / 2 - a * x - b * y], [d, e, f + (h - 1) / 2 - d * x - e * y]
    return LazyGrid(np.array(rows), (oh, ow), partial(theirs, theta, w, h, ow, oh))


def _perspective_grid(theirs: Any, coeffs: Any, ow: int, oh: int, **where: Any) -> Any:
    """The coefficients count pixels from the images' corners."""
    if not _are_numbers(coeffs):
        return theirs(coeffs, ow, oh, **where)
    matrix = np.array([*map(float, coeffs), 1]).reshape(3, 3)
    matrix[:, 2] += matrix[:, :2].sum(1) / 2
    matrix[:2] -= matrix[2] / 2
    return LazyGrid(matrix, (oh, ow), partial(theirs, coeffs, ow, oh, **where))


def _apply(theirs: Any, name: str, image: Tensor, grid: Any, mode: str, fill: Any) -> Tensor:
    fills = _as_pixels(fill, image)
    reason = _why_not(image, grid, mode, fills)
    tally.count(f"torchvision's {name}", reason)
    if reason:
        return theirs(image, grid.build() if isinstance(grid, LazyGrid) else grid, mode, fill)
    samples = transformed(image.reshape(-1, *image.shape[-3:]), grid, mode, fills or ())
    return samples.view(*image.shape[:-2], *samples.shape[2:])


def _why_not(image: Tensor, grid: Any, mode: str, fills: Any) -> str | None:
    if image.dim() < 3 or not image.numel() or type(image) is not Tensor:
        return UNUSUAL
    if image.dtype not in TYPES.get(mode, ()):
        return "we do not take that type in that mode"
    if fills is None:
        return "its fill was not finite, or did not fit the image"
    is_lazy = isinstance(grid, LazyGrid)
    if image.requires_grad or (not is_lazy and (grid.requires_grad or not are_plain(grid))):
        return "a tensor required a gradient"
    if not (_is_ordinary(grid) if is_lazy else math.isfinite(torch.linalg.vector_norm(grid))):
        return "a coordinate was NaN, infinite or huge"
    return None


def _is_ordinary(grid: LazyGrid) -> bool:
    """Whether the matrix is finite, and a projective one's horizon is outside the result."""
    (height, width), rows = grid.size, grid.matrix.tolist()
    a, b, c = rows[2] if len(rows) == 3 else (0, 0, 1)
    return abs(grid.matrix).max() < 2**24 and c + min(a * width, 0) + min(b * height, 0) > 1e-2


def _are_numbers(values: Any) -> bool:
    return all(isinstance(each, Real) for each in values)


def _as_pixels(fill: Any, image: Tensor) -> list[Any] | None:
    """None if it is no fill for this image."""
    if fill is None:
        return []
    if not _are_numbers(as_tuple(fill)):
        return None
    try:
        fills = [x if image.is_floating_point() else round(x) for x in map(float, as_tuple(fill))]
        fits = len(fills) in (1, image.shape[-3]) and all(map(math.isfinite, fills))
        return [check_fill_fits(each, image.dtype) for each in fills] if fits else None
    except (IndexError, OverflowError, TypeError, ValueError):
        return None


def _gives_our_pixels(kernel: Any, stand_in: Any) -> bool:
    image, name = proof_numbers(2, 5, 7), stand_in.__name__.removesuffix("_image")
    geometry = {
        "affine": (23.0, [0.7, -0.4], 0.83, [11.0, 3.0]),
        "rotate": (23.0,),
        "perspective": ([[0, 0], [6, 0], [6, 4], [0, 4]], [[1, 0], [7, 1], [5, 5], [0, 3]]),
        "elastic": (proof_numbers(1, 5, 7, 2) - 0.5,),
    }[name]
    modes = kernel.__globals__["InterpolationMode"]
    for mode, fill in ((modes.NEAREST, [2.0]), (modes.BILINEAR, None), (modes.BILINEAR, [2.0, 3])):
        ours, theirs = (
            each(image, *geometry, interpolation=mode, fill=fill)
            for each in (_with_our_helpers(kernel, name), kernel)
        )
        if ours.shape != theirs.shape or not ours.allclose(theirs):
            return False
    return True


ROUTES = tuple(
    Route(
        "torchvision.transforms.v2.functional._geometry", x.__name__, proved(x, _gives_our_pixels)
    )
    for x in (affine_image, rotate_image, perspective_image, elastic_image)
)
