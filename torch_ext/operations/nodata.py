"""Sampling around holes: the pixels and their validity are sampled together, and divided."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.arguments import check_image, check_tensors, check_type
from torch_ext.call.modes import MODE_BY_NAME, MODES
from torch_ext.call.options import as_tuple, check_fill_fits, check_options
from torch_ext.call.spec import widened
from torch_ext.dispatch.autograd import check_memory
from torch_ext.dispatch.operation import is_autocast
from torch_ext.dispatch.torch_private import shape_to_check


def around_holes(
    sample: Callable[..., Tensor],
    input: Tensor,
    grid: Any,
    nodata: Any,
    mode: Any,
    padding_mode: Any,
    fill: Any,
    supersample: tuple[int, ...] = (),
) -> Tensor:
    """`sample(image, padding_mode=, fill=)` is the call without `nodata`."""
    check_tensors(input=input)
    check_image(shape_to_check(input))
    check_memory(["input"], [input])
    options = check_options(mode, padding_mode, False, "pixel", "xy", 0.0)
    if options.mode in ("bspline", "label"):
        raise ValueError(
            f'nodata cannot be used with mode="{options.mode}"; use "bilinear" or "bicubic"'
        )
    if any(each != 0 for each in as_tuple(fill)):
        raise ValueError(
            f"fill={fill} contradicts nodata, which marks the outside too; leave it out"
        )
    check_type("input", input.dtype, options.mode, supersample, rounding=True)
    nodata = _as_pixel(nodata, input.dtype)

    is_float = input.is_floating_point()
    if not is_float and MODES[MODE_BY_NAME[options.mode]].rounds and math.prod(supersample) == 1:
        paddings = ["constant" if each == "zeros" else each for each in options.padding_mode]
        return sample(input, padding_mode=paddings, fill=nodata)  # a copy, exact in any width

    samples = sample(_with_validity(input, nodata), padding_mode=padding_mode, fill=0.0)
    sums, weights = samples[:, : input.shape[1]], samples[:, input.shape[1] :]
    means = sums / weights.clamp(min=0.25)  # keeps the gradient finite where nothing is left
    if not is_float:
        means = means.round().clamp(torch.iinfo(input.dtype).min, torch.iinfo(input.dtype).max)
    hole = (input if is_float else means).new_full((), nodata).to(means.dtype)
    result = means.where(weights >= 0.5, hole)
    return result if is_autocast(input, grid) else result.to(input.dtype)


def _with_validity(input: Tensor, nodata: Any) -> Tensor:
    """Floats with 0 in the holes, and as many channels again that are 1 outside the holes."""
    pixels = input.to(widened(input.dtype))
    given = input if input.is_floating_point() else pixels
    valid = ~(given.isnan() if math.isnan(nodata) else given == given.new_full((), nodata))
    return torch.cat([pixels.where(valid, 0.0), valid.to(pixels.dtype)], 1)


def _as_pixel(nodata: Any, dtype: torch.dtype) -> Any:
    if not isinstance(nodata, Real):
        raise TypeError(f"nodata must be a number or None, got {type(nodata).__name__}")
    number = int(nodata) if isinstance(nodata, Integral) else float(nodata)
    if torch.compiler.is_dynamo_compiling():  # a number that changed between calls is a symbol
        number = torch.fx.experimental.symbolic_shapes.guard_scalar(number)
    # Rasters often use the largest float32, and print it with too few digits.
    if dtype == torch.float32 and math.isclose(abs(number), torch.finfo(dtype).max, rel_tol=2e-8):
        number = math.copysign(torch.finfo(dtype).max, number)
    return check_fill_fits(number, dtype, "nodata")
