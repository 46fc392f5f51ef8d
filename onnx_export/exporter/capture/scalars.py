"""Operators on a tensor and a dynamic number, where torch's exporter takes only constants."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor


def decompositions() -> dict[Any, Any]:
    aten = torch.ops.aten
    left, right = aten.bitwise_left_shift, aten.bitwise_right_shift
    overloads: dict[Any, tuple[Any, ...]] = {
        torch.remainder: (aten.remainder.Scalar, aten.remainder.Scalar_Tensor),
        torch.floor_divide: (aten.floor_divide.default,),
        torch.pow: (aten.pow.Tensor_Scalar, aten.pow.Scalar),
        torch.bitwise_and: (aten.bitwise_and.Scalar, aten.bitwise_and.Scalar_Tensor),
        torch.bitwise_or: (aten.bitwise_or.Scalar, aten.bitwise_or.Scalar_Tensor),
        torch.bitwise_xor: (aten.bitwise_xor.Scalar, aten.bitwise_xor.Scalar_Tensor),
        torch.bitwise_left_shift: (left.Tensor_Scalar, left.Scalar_Tensor, aten.__lshift__.Scalar),
        torch.bitwise_right_shift: (
            right.Tensor_Scalar,
            right.Scalar_Tensor,
            aten.__rshift__.Scalar,
        ),
    }
    table = {op: partial(_on_tensors, each) for each, ops in overloads.items() for op in ops}
    return {**table, aten.split.Tensor: _split}


def _on_tensors(function: Callable[..., Tensor], *operands: Any) -> Any:
    if not any(isinstance(each, torch.SymInt | torch.SymFloat) for each in operands):
        return NotImplemented
    tensor, number = operands if isinstance(operands[0], Tensor) else operands[::-1]
    dtype = torch.result_type(tensor, 1 if isinstance(number, torch.SymInt) else 1.0)
    # As in torch, the number is not rounded to half precision.
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
    pair = tensor.to(wide), torch.scalar_tensor(number, dtype=wide, device=tensor.device)
    return function(*(pair if tensor is operands[0] else pair[::-1])).to(dtype)


def _split(input: Tensor, size: Any, dim: int = 0) -> Any:
    """As `chunk` of a dynamic axis calls it. Tracing has already fixed the number of pieces."""
    if not isinstance(size, torch.SymInt):
        return NotImplemented
    length = input.shape[dim]
    last = max(int((length + size - 1) // size) - 1, 0)
    pieces = [input.narrow(dim, index * size, size) for index in range(last)]
    return [*pieces, input.narrow(dim, last * size, length - last * size)]
