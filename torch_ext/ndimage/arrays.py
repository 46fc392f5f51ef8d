"""Arrays and tensors on their way in and out, and the type in which they are interpolated."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_ext.call.arguments import FLOATS, INTEGER_PIXELS, check_tensors

AT_ONCE = 2**17  # elements, since temporaries in float64 outweigh most images
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class Refused(ValueError, RuntimeError):
    """An `except` that was written for SciPy's `RuntimeError` catches it too."""


def as_tensor(name: str, value: Any) -> Tensor:
    """Shares an array's memory where torch can."""
    if isinstance(value, Tensor):
        check_tensors(**{name: value})
        if value.is_complex():
            raise Refused(f"{name} must hold real numbers, got {value.dtype}")
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise Refused(f"{name} must hold real numbers of up to 64 bits, got {array.dtype}")
    shares = array.flags.writeable and all(
        x >= 0 and x % array.itemsize == 0 for x in array.strides
    )
    native = np.dtype(f"{array.dtype.kind}{array.itemsize}")
    return torch.from_numpy(np.require(array, native, "A") if shares else np.array(array, native))


def as_numbers(name: str, value: Any, like: Tensor) -> Tensor:
    """In float64, as SciPy computes coordinates."""
    return as_tensor(name, value).to(like.device, torch.float64)


def per_axis(name: str, value: Any, like: Tensor) -> Tensor:
    numbers = as_numbers(name, value, like)
    if numbers.shape not in ((), (like.dim(),)):
        raise Refused(
            f"{name} must be one number, or one for each of {like.dim()} axes, got {value}"
        )
    return numbers.expand(like.dim())


class Output:
    """SciPy's `output`: None, a type, or where to write. The result is of the input's kind."""

    def __init__(self, output: Any, input: Any, image: Tensor) -> None:
        self._as_array = not isinstance(input, Tensor)
        self.target = output if isinstance(output, (np.ndarray, Tensor)) else None
        dtype = image.dtype if output is None else output if self.target is None else output.dtype
        is_torchs = isinstance(dtype, torch.dtype)
        self.dtype = as_tensor("output", (torch if is_torchs else np).empty(0, dtype=dtype)).dtype
        self._held_as: Any = None if is_torchs else dtype  # which may be big-endian

    def working_type(self, image: Tensor, copies: bool) -> torch.dtype:
        """float64 as in SciPy, unless a narrower type loses nothing that the result could hold."""
        types = {image.dtype, self.dtype}
        if copies and len(types) == 1 and not self.dtype.is_floating_point:
            return self.dtype
        narrow = *FLOATS[:3], *((torch.bool, *INTEGER_PIXELS) if copies else ())
        return torch.float32 if types <= set(narrow) else torch.float64

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if self.target is not None and tuple(self.target.shape) != shape:
            raise Refused(f"output must have the shape {shape}, got {tuple(self.target.shape)}")

    def finish(self, values: Tensor, image: Tensor) -> Any:
        result = converted(values, self.dtype).contiguous()
        if result.untyped_storage().data_ptr() == image.untyped_storage().data_ptr():
            result = result.clone()
        if isinstance(self.target, Tensor):
            return self.target.copy_(result)
        if self.target is not None:
            self.target[...] = result.numpy(force=True)
            return self.target
        return np.asarray(result.numpy(force=True), self._held_as) if self._as_array else result


def converted(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Integers round half away from zero, and saturate."""
    if dtype.is_floating_point or not values.is_floating_point():
        return values.to(dtype)
    if dtype == torch.bool:  # SciPy cuts the fraction off, even if it is only rounding
        return values.abs() >= 1 - 1e-9
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    highest = float(most) if most < 2**53 else float(np.nextafter(float(most), 0))
    flat = values.detach().reshape(-1)
    result = torch.empty_like(flat, dtype=dtype)
    for part, place in zip(flat.split(AT_ONCE), result.split(AT_ONCE), strict=True):
        place.copy_((part + part.sign() / 2).nan_to_num_(0).clamp_(float(least), highest))
    return result.view(values.shape)


def signed(values: Tensor) -> Tensor:
    """The same bits, in a type that all of torch's operators take."""
    return values.view(SIGNED[values.dtype]) if values.dtype in SIGNED else values
