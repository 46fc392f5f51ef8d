"""The roundings that decide results, done alike on a GPU and in Triton's interpreter."""

import math

import triton
import triton.language as tl

from torch_ext.kernels.cuda import launch
from torch_ext.kernels.cuda.launch import device_function

INTERPRETED = tl.constexpr(launch.INTERPRETED)
WHOLE = tl.constexpr(1.5 * 2**23)  # a float32 near this has no fraction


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
def divide(numerator: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """Rounded to nearest. Triton's `/` may be two ulps off in float32, and so miss a pixel."""
    return numerator / divisor if numerator.dtype == tl.float64 else tl.div_rn(numerator, divisor)


@device_function
def add_compensated(totals: tl.tuple, excess: tl.tuple, values: tl.tuple) -> tl.tuple:
    """A step of Kahan's summation for each tile: the new totals, and what they hold too much."""
    added, errors = (), ()
    for tile in tl.static_range(len(totals)):
        value = values[tile] - excess[tile]
        total = totals[tile] + value
        added += (total,)
        errors += (tl.where(tl.abs(total) < math.inf, total - totals[tile] - value, 0),)
    return added, errors


@triton.constexpr_function
def integer_limit(dtype: tl.dtype, upper: bool) -> int:
    return dtype.get_int_max_value() if upper else dtype.get_int_min_value()


@device_function
def store(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """`tl.store`, rounding to nearest. Half types go by way of float32, and integers saturate."""
    dtype: tl.constexpr = pointers.dtype.element_ty
    if dtype != tl.float64:
        values = values.to(tl.float32)
    if dtype.is_int():
        values = tl.minimum(
            tl.maximum(values, integer_limit(dtype, False)), integer_limit(dtype, True)
        )
        values = ((values + WHOLE) - WHOLE).to(tl.int32).to(dtype)
    if INTERPRETED and dtype == tl.bfloat16:  # it truncates
        bits = values.to(tl.int32, bitcast=True)
        bits = tl.where(values == values, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
        values = bits.to(tl.int16).to(tl.bfloat16, bitcast=True)
    tl.store(pointers, values, mask)
