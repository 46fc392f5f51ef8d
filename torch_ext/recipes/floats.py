"""The float tensors that recipes take, and the types in which they compute."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.arguments import check_floats, check_tensors
from torch_ext.call.spec import Operand, widened
from torch_ext.dispatch.autograd import check_memory
from torch_ext.dispatch.torch_private import tracer_paused


def float_operands(**tensors: Any) -> dict[str, Operand]:
    """Raises unless these are float tensors on one device, which torch's operators may read."""
    check_tensors(**tensors)
    check_memory(list(tensors), list(tensors.values()))
    with tracer_paused():
        operands = {name: Operand.of(each) for name, each in tensors.items()}
    check_floats(**operands)
    return operands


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
