"""Takes a matrix or a fill in the other forms in which people hold them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext.call.arguments import check_tensors, show


def as_matrix(name: str, matrix: Any, input: Any) -> Any:
    """Lists, arrays and integer tensors as float64, which holds their numbers. float32 stays."""
    if isinstance(matrix, Tensor):
        if matrix.is_floating_point() or matrix.is_complex():
            return matrix
        device = matrix.device
    elif isinstance(matrix, torch.fx.Proxy) or isinstance(input, torch.fx.Proxy):
        return matrix
    else:
        check_tensors(input=input)
        matrix, device = _from_numbers(name, matrix), input.device
    narrow = matrix.dtype == torch.float32 or device.type == "mps"
    return matrix.to(device, torch.float32 if narrow else torch.float64)


def _from_numbers(name: str, matrix: Any) -> Tensor:
    wanted = f"{name} must be a tensor, an array or lists of real numbers"
    if _holds_tensors(matrix):
        raise TypeError(f"{wanted}, got a list of tensors; join them with torch.stack")
    if is_dynamo_compiling():
        return _traceable(matrix)
    try:
        numbers = np.asarray(matrix)
        dtype = np.float32 if numbers.dtype == np.float32 else np.float64
        return torch.from_numpy(numbers.astype(dtype, casting="same_kind"))
    except (TypeError, ValueError):
        raise TypeError(f"{wanted}, in rows of one length, got {matrix!r:.200}") from None


def _traceable(numbers: Any) -> Tensor:
    """torch.compile holds each of numpy's arrays and scalars as a tensor, so it must stack them."""
    if isinstance(numbers, (list, tuple)):
        return torch.stack([_traceable(each) for each in numbers])
    return torch.as_tensor(
        numbers, dtype=None if isinstance(numbers, np.ndarray) else torch.float64
    )


def as_fill(fill: Any) -> Any:
    """Reads a fill's tensors as numbers. A cache would know a tensor by its identity alone."""
    if type(fill) is float or not _holds_tensors(fill):
        return fill
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        raise TypeError(
            "fill is a tensor, whose value an export would freeze. Pass a number or, to follow "
            "the input, subtract the fill from it, sample with a fill of 0, and add it back"
        )
    if not isinstance(fill, Tensor):
        return [as_fill(each) for each in fill]
    if fill.dim() > 1 and fill.numel() != 1:
        raise ValueError(f"fill must be one number, or (C,), got a tensor {show(fill.shape)}")
    return fill.item() if fill.numel() == 1 else fill.tolist()


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(_holds_tensors(each) for each in value)
    return isinstance(value, Tensor)
