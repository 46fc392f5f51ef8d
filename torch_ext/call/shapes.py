"""The shape and layout of each kernel's result, for real and for symbolic sizes."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec

MAX_POINT_AXES = 3  # more are flattened before a kernel sees them


def known(condition: Any) -> bool:
    """A condition on sizes. One that depends on data, and so cannot be decided, counts as false."""
    if isinstance(condition, bool):
        return condition
    if isinstance(condition, torch.Tensor):  # a size under torch.jit.trace
        return False
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # slow: it imports sympy

    return guard_or_false(condition)


def as_ints(lengths: Sequence[Any]) -> tuple[Any, ...]:
    """Under torch.jit.trace a length may be a tensor, which the checks cannot compare."""
    return tuple(int(each) if isinstance(each, torch.Tensor) else each for each in lengths)


def common_batch(first: int, second: int) -> int:
    return second if known(first == 1) else first


def samples_of(spec: Spec, image: Operand, grid: Operand, points: Sequence[int]) -> Operand:
    shape = (common_batch(image.shape[0], grid.shape[0]), image.shape[1], *points)
    return image_of(spec, image, shape)


def image_of(spec: Spec, like: Operand, shape: Sequence[int]) -> Operand:
    axes = (0, *range(2, len(shape)), 1) if spec.channels_last else range(len(shape))
    return _dense(like, shape, axes)


def grid_grad_of(spec: Spec, grid: Operand) -> Operand:
    last = len(grid.shape) - 1
    # A flow's gradient has the layout of the (N, D, *spatial) tensor that it goes back to.
    axes = (0, last, *range(1, last)) if SOURCES[spec.source].components_first else range(last + 1)
    return _dense(grid, grid.shape, axes)


def dense(like: Operand, shape: Sequence[int] | None = None) -> Operand:
    """A contiguous operand of the type and, unless given, the shape of `like`."""
    shape = like.shape if shape is None else shape
    return _dense(like, shape, range(len(shape)))


def _dense(like: Operand, shape: Sequence[int], outermost_first: Sequence[int]) -> Operand:
    strides, step = [0] * len(shape), 1
    for axis in reversed(outermost_first):
        length = shape[axis]
        strides[axis] = step
        step = step * (max(length, 1) if isinstance(length, int) else torch.sym_max(length, 1))
    return Operand(tuple(shape), tuple(strides), like.dtype, like.device)
