"""Sizes, and the operations that are not tensor methods. A stand-in registers its own of each.

A size is an int where it is fixed. Otherwise it is a SymInt under torch.export, and an integer
tensor under the TorchScript tracer or a stand-in.
"""

from collections.abc import Sequence
from functools import reduce, singledispatch
from operator import mul
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import TORCH_MODES, TORCH_PADDINGS, Spec

Array = Any  # a tensor or a stand-in
Size = Any
Number = Any  # a float where it is fixed, else a tensor of one element


def as_number(size: Size, like: Tensor) -> Number:
    if isinstance(size, torch.SymInt):
        return like.new_full((), size)
    # With an axis, since the TorchScript exporter computes lone numbers in float32.
    return float(size) if isinstance(size, int) else size.to(like.dtype).reshape(1)


def at_least_one(number: Number) -> Number:
    return max(number, 1.0) if isinstance(number, float) else number.clamp(min=1.0)


def clamp(x: Tensor, low: Number, high: Number) -> Tensor:
    if isinstance(low, float) and isinstance(high, float):
        return x.clamp(low, high)
    return (x.clamp(min=low) if isinstance(low, float) else x.maximum(low)).minimum(high)


def wrap(x: Tensor, period: Number) -> Tensor:
    """`x` within half a period of 0, without rounding. Infinity becomes NaN."""
    return x - (x / period).round() * period


def nearest_pixel(x: Tensor, spec: Spec) -> Tensor:
    return (x + 0.5).floor() if SOURCES[spec.source].ties_up else x.round()


def product(sizes: Sequence[Size]) -> Size:
    return reduce(mul, sizes)


def surely_equal(first: Size, second: Size) -> bool:
    """Whether two sizes are equal for every input, and not only for the example."""
    if isinstance(first, int | torch.SymInt) and isinstance(second, int | torch.SymInt):
        from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow: sympy

        return statically_known_true(first == second)
    return first is second


def common_batch(first: Size, second: Size) -> Size:
    """The batch size to which two broadcast."""
    if surely_equal(second, 1) or surely_equal(first, second):
        return first
    if surely_equal(first, 1):
        return second
    if isinstance(first, int | torch.SymInt) and isinstance(second, int | torch.SymInt):
        return torch.sym_max(first, second)
    if isinstance(first, int) or isinstance(second, int):
        return first if isinstance(first, int) else second
    return where(first.eq(1), second, first)


def with_batch(x: Tensor, batch: Size) -> Tensor:
    return x if surely_equal(x.shape[0], batch) else x.expand(batch, *x.shape[1:])


@singledispatch
def where(condition: Array, chosen: Any, other: Array) -> Array:
    """`chosen` may be a Python number, which takes the type of `other`."""
    if isinstance(chosen, int | float):
        chosen = _constant(chosen, other)
    return torch.where(condition, chosen, other)


@singledispatch
def stack_last(first: Array, *others: Array) -> Array:
    return torch.stack((first, *others), -1)


@singledispatch
def concatenate(first: Array, others: Sequence[Array], dim: int) -> Array:
    return torch.cat((first, *others), dim)


@singledispatch
def sort_last(x: Array) -> Sequence[Array]:
    """The values along the last axis, smallest first, and the place that each had."""
    return x.sort(-1)


@singledispatch
def numbers(like: Array, values: Sequence[float]) -> Array:
    """A vector in the type of `like`."""
    return torch.stack([_constant(value, like) for value in values])


@singledispatch
def positions(like: Array, count: Size) -> Array:
    """0, 1, ... in the type of `like`."""
    return torch.arange(count, device=like.device).to(like.dtype)


@singledispatch
def frame(image: Array, axes: Sequence[bool], fill: float) -> Array:
    """Adds one pixel of `fill` at both ends of the chosen spatial axes."""
    widths = [int(chosen) for chosen in reversed(axes) for _ in range(2)]
    framed = torch.constant_pad_nd(image, widths)
    if fill == 0:
        return framed
    # The exporters pass a padding value through float32, which would round it.
    inside = torch.constant_pad_nd(torch.ones_like(image[:1, :1], dtype=torch.float32), widths)
    return where(inside == 0, fill, framed)


@singledispatch
def grid_sample(image: Array, grid: Array, spec: Spec) -> Array:
    """The runtime's own sampler, on a normalized grid in "xy" order."""
    mode, padding = TORCH_MODES.index(spec.mode), TORCH_PADDINGS.index(spec.padding[0])
    return torch.ops.aten.grid_sampler(image, grid, mode, padding, spec.align_corners)


def signed(value: float, dtype: torch.dtype) -> float:
    """uint64 travels as int64."""
    return value - 2**64 if value >= 2**63 and not dtype.is_floating_point else value


def _constant(value: float, like: Tensor) -> Tensor:
    return like.new_full((), signed(value, like.dtype))
