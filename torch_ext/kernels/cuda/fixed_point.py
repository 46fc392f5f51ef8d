"""Sums that do not depend on the order of their terms, for the deterministic scatter.

Integer addition and maximum are associative. A first pass finds each element's peak: the
magnitude of the largest share that lands on it. A second adds the shares as integers, in units
of a fixed fraction of that peak. Each element has its own scale, so a huge gradient costs no
other element its precision. A float64 sum takes a second integer for its lower bits.
"""

import math

import torch
import triton
import triton.language as tl

from torch_ext.call.spec import Operand
from torch_ext.kernels.cuda.launch import THREADS, Kernel, Number, Pointer, device_function, scalar
from torch_ext.kernels.cuda.planner import Planner
from torch_ext.kernels.cuda.rounding import store
from torch_ext.kernels.cuda.taps import sum_type
from torch_ext.kernels.reference.pull import sum_dtype

BLOCK = tl.constexpr(8 * THREADS)


def limbs(dtype: torch.dtype) -> int:
    """How many int64 hold one sum."""
    return 2 if dtype == torch.float64 else 1


def resolution(terms: int, dtype: torch.dtype) -> Number:
    """The most units per 1.0 at which `terms` numbers below 4 cannot overflow an int64."""
    return scalar(2**61 / (1 << terms.bit_length()), sum_dtype(dtype))


def plan_to_float(planner: Planner, image: Operand, units: Number) -> Kernel:
    """`launch(sums, peaks, image)`, for three tensors that are dense in the same order."""
    count = math.prod(image.shape)
    pointers = [Pointer(torch.int64), Pointer(torch.int32), Pointer(image.dtype)]
    programs = (-(-count // BLOCK.value), 1)
    unit = scalar(1 / units.value, units.dtype)
    return planner.kernel(_to_float, programs, pointers, Number(count, torch.int64), unit)


@device_function
def to_peak(shares: tl.tensor) -> tl.tensor:
    """A magnitude's top 32 bits order as it does, with infinity and then NaN above all."""
    if shares.dtype == tl.float64:
        bits = (shares.to(tl.int64, bitcast=True) >> 32).to(tl.int32)
    else:
        bits = shares.to(tl.int32, bitcast=True)
    return bits & 0x7FFFFFFF


@device_function
def to_units(shares: tl.tensor, peaks: tl.tensor, units: tl.tensor) -> tl.tuple:
    """The limbs of each share, on the scale of its element's peak."""
    dtype: tl.constexpr = shares.dtype
    special: tl.constexpr = 2 * dtype.exponent_bias + 1
    exponent = _exponent(peaks, dtype)
    scaled = shares * _power_of_two(special - exponent, dtype) * units
    scaled = tl.where(exponent == special, 0, scaled)
    whole = scaled.to(tl.int64)
    # Under an infinite peak, the sum's two halves count the infinities of each sign.
    words = (tl.where(tl.abs(shares) == math.inf, tl.where(shares > 0, 1, 1 << 32), whole),)
    if dtype == tl.float64:
        words += (((scaled - whole.to(dtype)) * units).to(tl.int64),)
    return words


@triton.jit
def _to_float(
    sums: tl.tensor, peaks: tl.tensor, image: tl.tensor, count: tl.tensor, unit: tl.tensor
) -> None:
    dtype: tl.constexpr = sum_type(image.dtype.element_ty)
    offset = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = offset < count
    peak = tl.load(peaks + offset, live)
    if dtype == tl.float64:
        whole = tl.load(sums + 2 * offset, live)
        total = whole.to(dtype) + tl.load(sums + 2 * offset + 1, live).to(dtype) * unit
    else:
        whole = tl.load(sums + offset, live)
        total = whole.to(dtype)
    total = total * (unit * 0.5) * _power_of_two(_exponent(peak, dtype), dtype)

    infinity: tl.constexpr = 0x7FF00000 if dtype == tl.float64 else 0x7F800000
    positive = tl.where(whole.to(tl.int32) != 0, math.inf, 0.0)
    negative = tl.where(whole >> 32 != 0, math.inf, 0.0)
    total = tl.where(peak == infinity, positive - negative, total)
    store(image + offset, tl.where(peak > infinity, math.nan, total), live)


@device_function
def _exponent(peak: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """The peak's biased exponent. Subnormals are scaled as the smallest normal numbers are."""
    return tl.maximum(peak >> (20 if dtype == tl.float64 else 23), 1)


@device_function
def _power_of_two(biased_exponent: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    bits = biased_exponent.to(tl.int64 if dtype == tl.float64 else tl.int32)
    return (bits << dtype.fp_mantissa_width).to(dtype, bitcast=True)
