"""The float tensors that recipes take, and the types in which they compute."""

from typing import Any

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


def wide(tensor: Any) -> Any:
    """A half as float32. None stays."""
    return tensor if tensor is None else tensor.to(widened(tensor.dtype))
