"""Scratch tensors, and other views of an operand."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.call.spec import Operand


def allocate(layout: Operand) -> Tensor:
    """A dense tensor. `torch.empty` would spend a pass on filling it in deterministic mode."""
    shape, strides, dtype, device = layout
    storage = torch.UntypedStorage(math.prod(shape) * dtype.itemsize, device=device)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)


def permuted(operand: Operand, order: Sequence[int]) -> Operand:
    shape, strides = (tuple(each[axis] for axis in order) for each in operand[:2])
    return operand._replace(shape=shape, strides=strides)


def repeated(operand: Operand, axis: int, count: int) -> Operand:
    """With a new `axis`, along which it is the same `count` times."""
    shape, strides = list(operand.shape), list(operand.strides)
    shape.insert(axis, count)
    strides.insert(axis, 0)
    return operand._replace(shape=tuple(shape), strides=tuple(strides))
