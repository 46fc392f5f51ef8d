"""The types in which recipes compute."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.spec import widened


def under_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Nothing where it is off already, since an export would record the block."""
    if under_autocast(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def wide(tensor: Any) -> Any:
    """A half as float32. None stays."""
    return tensor if tensor is None else tensor.to(widened(tensor.dtype))
