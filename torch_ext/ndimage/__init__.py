"""`scipy.ndimage`'s interpolation on our kernels, for spline orders 0, 1 and 3.

The signatures, defaults and results are SciPy's, and SciPy is not needed. An array gives an array,
however it is held: big-endian, read-only, in Fortran order or with negative strides. A tensor gives
a tensor on its device, with gradients for the input, the coordinates, the matrix, the offset, the
shift and the angle. These functions read their arguments' values, so they are for eager code;
`torch_ext.resample` compiles and exports.

Coordinates are float64. Sums are float32 if the input and the output are float32 or halves, and
otherwise float64. Integer results round half away from zero, and saturate. At orders 1 and 3,
integers are held as float64 on the way: one copy of the input and one of the result, and at order 3
the coefficients. `torch_ext.resample` samples 8 and 16 bits with no copy.

docs/reference/semantics.md lists what is refused, and what differs from SciPy.
"""

import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_ext.ndimage.arrays import Refused, as_numbers, as_tensor, per_axis
from torch_ext.ndimage.call import Call
from torch_ext.ndimage.interpolation import filtered

__all__ = [
    "affine_transform",
    "map_coordinates",
    "rotate",
    "shift",
    "spline_filter",
    "spline_filter1d",
    "zoom",
]


def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Any:
    """Samples an array at any coordinates, like `scipy.ndimage.map_coordinates`.

    Args:
        input: an array or a tensor, with one to three axes.
        coordinates: `(input.ndim, *points)`, in pixels and in the order of the axes.
        output: the result's type, by default the input's; or an array or tensor to write to.
        order: the spline's order: 0 (nearest), 1 (linear) or 3 (cubic).
        mode: what lies outside, in SciPy's words: "constant", "grid-constant", "nearest", "mirror",
            "reflect", "grid-mirror", "wrap" or "grid-wrap".
        cval: the value outside under "constant" and "grid-constant".
        prefilter: at order 3, False means that `input` already holds `spline_filter`'s result.

    Returns:
        The samples, of shape `points`, as an array or a tensor like `input`.

    Example:
        >>> import numpy as np
        >>> from torch_ext import ndimage
        >>> image = np.array([[0.0, 10.0], [20.0, 30.0]])
        >>> rows, columns = [0, 0.5], [1, 0.5]
        >>> ndimage.map_coordinates(image, [rows, columns], order=1)
        array([10., 15.])
    """
    call = Call(input, output, order, mode, cval, prefilter)
    places = as_tensor("coordinates", coordinates).to(call.image.device)
    if places.dim() < 2 or len(places) != call.image.dim():
        raise Refused(
            f"coordinates must be ({call.image.dim()}, *points), got {tuple(places.shape)}"
        )
    return call.run(places.shape[1:], lambda image: call.how.at_points(image, places))


def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Sequence[int] | None = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Any:
    """Transforms an array by a matrix, like `scipy.ndimage.affine_transform`.

    The output's pixel `p` is `input` at `matrix @ p + offset`.

    Args:
        input: an array or a tensor.
        matrix: `(ndim, ndim)`, from output to input, which may mix up to three axes. It may also be
            its diagonal alone, or hold the offset in a last column, as `(ndim, ndim + 1)` or
            `(ndim + 1, ndim + 1)`.
        offset: in pixels: one number, or one per axis. A matrix's last column replaces it.
        output_shape: the result's shape. By default it is that of `output`, or else of `input`.
        output: the result's type, by default the input's; or an array or tensor to write to.
        order: the spline's order: 0 (nearest), 1 (linear) or 3 (cubic).
        mode: what lies outside, in SciPy's words: "constant", "grid-constant", "nearest", "mirror",
            "reflect", "grid-mirror", "wrap" or "grid-wrap".
        cval: the value outside under "constant" and "grid-constant".
        prefilter: at order 3, False means that `input` already holds `spline_filter`'s result.

    Returns:
        An array or a tensor like `input`, of `output_shape`.

    Example:
        >>> import numpy as np
        >>> from torch_ext import ndimage
        >>> image = np.array([[1, 2], [3, 4]])
        >>> ndimage.affine_transform(image, [[0, 1], [1, 0]])  # swaps the axes
        array([[1, 3],
               [2, 4]])
    """
    call = Call(input, output, order, mode, cval, prefilter)
    image, rank = call.image, call.image.dim()
    if output_shape is None:
        output_shape = (image if call.output.target is None else call.output.target).shape
    size, linear = tuple(map(operator.index, output_shape)), as_numbers("matrix", matrix, image)
    if linear.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        if linear[rank:].tolist() not in ([], [[0] * rank + [1]]):
            raise Refused(
                f"matrix must end in the row {[0] * rank + [1]}, got {linear[-1].tolist()}"
            )
        linear, offset = linear[:rank, :rank], linear[:rank, rank]
    start = per_axis("offset", offset, image)
    is_diagonal = linear.shape == (rank,) == (len(size),)
    if not size or not (is_diagonal or linear.shape == (rank, len(size))):
        raise Refused(
            f"matrix must be ({rank}, {len(size)}) for these input and output shapes, "
            f"got {tuple(linear.shape)}"
        )
    if not (linear.isfinite().all() and start.isfinite().all()):
        raise Refused(f"matrix and offset must be finite, got {linear.tolist()}, {start.tolist()}")
    if linear.shape == (rank, len(size)) == (rank, rank) and not linear.requires_grad:
        linear = linear.diagonal() if linear.equal(linear.diagonal().diag()) else linear
    if linear.dim() == 1:
        return call.separably(size, lambda axis, index: start[axis] + linear[axis] * index)

    def is_left_alone(axis: int) -> bool:
        unit = linear.new_zeros(rank).index_fill(0, torch.tensor(axis, device=image.device), 1)
        is_same = start[axis] == 0 and size[axis] == image.shape[axis]
        return bool(is_same) and linear[axis].equal(unit) and linear[:, axis].equal(unit)

    is_fixed = not (linear.requires_grad or start.requires_grad)
    if rank != len(size) or not (is_fixed and call.how.keeps_pixels):
        return call.run(size, lambda x: call.how.under(x[None, None], linear, start, size)[0, 0])
    axes = [axis for axis in range(rank) if not is_left_alone(axis)]
    return call.in_axes(axes, linear[axes][:, axes], start[axes], size)


def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Any:
    """Moves an array by whole or fractional pixels, like `scipy.ndimage.shift`.

    Args:
        input: an array or a tensor.
        shift: how far, in pixels, towards higher indices: one number, or one per axis.
        output: the result's type, by default the input's; or an array or tensor to write to.
        order: the spline's order: 0 (nearest), 1 (linear) or 3 (cubic).
        mode: what lies outside, in SciPy's words: "constant", "grid-constant", "nearest", "mirror",
            "reflect", "grid-mirror", "wrap" or "grid-wrap".
        cval: the value outside under "constant" and "grid-constant".
        prefilter: at order 3, False means that `input` already holds `spline_filter`'s result.

    Returns:
        An array or a tensor like `input`, of the same shape.

    Example:
        >>> import numpy as np
        >>> from torch_ext import ndimage
        >>> ndimage.shift(np.array([10.0, 20.0, 30.0]), 0.5, order=1, mode="nearest")
        array([10., 15., 25.])
    """
    call = Call(input, output, order, mode, cval, prefilter)
    moves = per_axis("shift", shift, call.image)
    return call.separably(call.image.shape, lambda axis, index: index - moves[axis])


def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Any:
    """Resizes an array by a factor, like `scipy.ndimage.zoom`.

    Args:
        input: an array or a tensor.
        zoom: the factor, or one per axis. The new lengths are rounded.
        output: the result's type, by default the input's; or an array or tensor to write to.
        order: the spline's order: 0 (nearest), 1 (linear) or 3 (cubic).
        mode: what lies outside, in SciPy's words: "constant", "grid-constant", "nearest", "mirror",
            "reflect", "grid-mirror", "wrap" or "grid-wrap".
        cval: the value outside under "constant" and "grid-constant".
        prefilter: at order 3, False means that `input` already holds `spline_filter`'s result.
        grid_mode: whether the outer pixels' outer edges stay in place, and not their centres.

    Returns:
        The resized array or tensor, like `input`.

    Example:
        >>> import numpy as np
        >>> from torch_ext import ndimage
        >>> ndimage.zoom(np.array([0, 30]), 2, order=1)
        array([ 0, 10, 20, 30])
    """
    call = Call(input, output, order, mode, cval, prefilter)
    lengths, factors = call.image.shape, per_axis("zoom", zoom, call.image).tolist()
    if not all(0 <= each < math.inf for each in factors):
        raise Refused(f"zoom must be finite and at least 0, got {zoom}")
    given = as_tensor("zoom", zoom)  # SciPy multiplies in the factor's own type
    dtype = given.dtype if given.is_floating_point() else torch.float64
    products = torch.tensor(lengths, dtype=dtype) * torch.tensor(factors, dtype=dtype)
    size = [round(each) for each in products.tolist()]
    if grid_mode and mode in ("constant", "wrap"):
        advice = f"It is recommended to use mode = grid-{mode}"  # programs filter on SciPy's words
        warnings.warn(f"{advice} with grid_mode, whose outer pixels reach outside", stacklevel=2)

    def line(axis: int, index: Tensor) -> Tensor:
        if grid_mode:
            return (index + 0.5) * (lengths[axis] / size[axis]) - 0.5
        last = lengths[axis] - 1  # which the product may pass by rounding
        return (index * (last / max(size[axis] - 1, 1))).clamp(max=last)

    return call.separably(size, line)


def rotate(
    input: Any,
    angle: float,
    axes: Sequence[int] = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Any:
    """Turns an array about its centre, like `scipy.ndimage.rotate`.

    Args:
        input: an array or a tensor.
        angle: in degrees. A positive one turns an image anticlockwise.
        axes: the two axes of the plane in which it turns.
        reshape: whether the result grows to hold all of the input, or keeps the input's shape.
        output: the result's type, by default the input's; or an array or tensor to write to.
        order: the spline's order: 0 (nearest), 1 (linear) or 3 (cubic).
        mode: what lies outside, in SciPy's words: "constant", "grid-constant", "nearest", "mirror",
            "reflect", "grid-mirror", "wrap" or "grid-wrap".
        cval: the value outside under "constant" and "grid-constant".
        prefilter: at order 3, False means that `input` already holds `spline_filter`'s result.

    Returns:
        The turned array or tensor, like `input`.

    Example:
        >>> import numpy as np
        >>> from torch_ext import ndimage
        >>> ndimage.rotate(np.array([[1, 2, 3], [4, 5, 6]]), 90)
        array([[3, 6],
               [2, 5],
               [1, 4]])
    """
    call = Call(input, output, order, mode, cval, prefilter)
    size, rank = list(call.image.shape), call.image.dim()
    plane = sorted({int(axis) % rank for axis in axes if axis in range(-rank, rank)})
    if len(plane) != 2 or len(axes) != 2:
        raise Refused(f"axes must be two of the input's {rank} axes, got {axes}")
    degrees = as_numbers("angle", angle, call.image)
    if degrees.dim() or not degrees.isfinite():
        raise Refused(f"angle must be a finite number, got {angle}")
    quarters = round(degrees.item() / 90)  # taken out first, so that a quarter turn is exact
    rest = (degrees - 90 * quarters).deg2rad()
    cos, sin = rest.cos(), rest.sin()
    for _ in range(quarters % 4):
        cos, sin = -sin, cos
    turn = torch.stack([cos, sin, -sin, cos]).view(2, 2)

    old = new = turn.new_tensor([size[axis] for axis in plane])
    if reshape:
        new = (turn.detach().abs() @ old + 0.5).floor()
        size[plane[0]], size[plane[1]] = map(int, new.tolist())
    return call.in_axes(plane, turn, (old - 1) / 2 - turn @ ((new - 1) / 2), size)


def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    """Computes spline coefficients along one axis, like `scipy.ndimage.spline_filter1d`.

    Args:
        input: an array or a tensor.
        order: the spline's order. 3 is cubic, and 0 and 1 leave the values as they are.
        axis: the axis to filter along.
        output: the result's type, or an array or tensor to write to.
        mode: what lies outside. Give the one that you will sample with, such as "mirror", "reflect"
            or "grid-wrap".

    Returns:
        The coefficients of the spline through the pixels, as an array or a tensor like `input`.

    Example:
        >>> import numpy as np
        >>> from torch_ext import ndimage
        >>> ndimage.spline_filter1d(np.array([6, 7, 10, 7, 6])).round(6)
        array([ 6.,  6., 12.,  6.,  6.])
    """
    call = Call(input, output, order, mode, 0.0, True)
    if axis not in range(-call.image.dim(), call.image.dim()):
        raise Refused(f"axis must be one of the input's {call.image.dim()} axes, got {axis}")
    axes = [axis % call.image.dim()] * (order == 3)
    return call.run(call.image.shape, lambda image: filtered(image, axes, call.how.edge.filter))


def spline_filter(
    input: Any, order: int = 3, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    """Computes spline coefficients along all axes, like `scipy.ndimage.spline_filter`.

    To sample one array many times, filter it once, and then pass `prefilter=False`.

    Args:
        input: an array or a tensor.
        order: the spline's order, which must be 3.
        output: the result's type, or an array or tensor to write to.
        mode: what lies outside. Give the one that you will sample with, such as "mirror", "reflect"
            or "grid-wrap".

    Returns:
        The coefficients of the spline through the pixels, as an array or a tensor like `input`.

    Example:
        >>> import numpy as np
        >>> from torch_ext import ndimage
        >>> coefficients = ndimage.spline_filter(np.array([[1, 2], [3, 4]]))
        >>> ndimage.map_coordinates(coefficients, [[1], [0]], prefilter=False).round(6)
        array([3.])
    """
    if order in (0, 1):
        raise Refused(f"order must be 3, since a spline of order {order} needs no filter")
    call = Call(input, output, order, mode, 0.0, True, least_axes=0)
    axes = range(call.image.dim())
    return call.run(call.image.shape, lambda image: filtered(image, axes, call.how.edge.filter))
