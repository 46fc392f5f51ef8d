"""The two roundings that decide results, and that Triton's interpreter does not do as GPUs do."""

import triton.language as tl

from torch_ext.kernels.cuda import launch
from torch_ext.kernels.cuda.launch import device_function

INTERPRETED = tl.constexpr(launch.INTERPRETED)


@device_function
def unnormalize(x: tl.tensor, scale: tl.tensor, shift: tl.tensor) -> tl.tensor:
    """`x * scale + shift`, rounded once, as torch's CUDA kernel has it. It decides ties."""
    result = tl.fma(x, scale, shift)
    if INTERPRETED:  # before Triton 3.9 it rounds twice; these partial products are exact
        high = x.to(tl.float32).to(tl.float64)
        exact = (high * scale + shift) + (x - high) * scale
        result = tl.where(tl.abs(x) < 2.0**64, exact.to(x.dtype), result)
    return result


@device_function
def store(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """`tl.store`, rounding to nearest. Half types are reached by way of float32, as in torch."""
    if pointers.dtype.element_ty != tl.float64:
        values = values.to(tl.float32)
    if INTERPRETED and pointers.dtype.element_ty == tl.bfloat16:  # it truncates
        bits = values.to(tl.int32, bitcast=True)
        bits = tl.where(values == values, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
        values = bits.to(tl.int16).to(tl.bfloat16, bitcast=True)
    tl.store(pointers, values, mask)
