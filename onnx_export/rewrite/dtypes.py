"""Between torch's element types and ONNX's."""

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype, to_torch_dtype

__all__ = ["from_torch_dtype", "to_tensor", "to_torch_dtype", "type_name"]


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_tensor(array: ir.TensorProtocol) -> torch.Tensor:
    """A copy as a torch tensor, also of types that numpy does not have."""
    dtype = to_torch_dtype(array.dtype)
    if array.size == 0:
        return torch.empty(array.shape.numpy(), dtype=dtype)
    return torch.frombuffer(bytearray(array.tobytes()), dtype=dtype).reshape(array.shape.numpy())
