"""From pixel coordinates to taps: the pixels that a sample reads, and their weights.

A tap along one axis is `(pixel, inside, weight, slope)`. Where it is not `inside`, it reads the
fill and `pixel` must not be used. `slope` is the weight's derivative by the grid.
"""

import math

import triton
import triton.language as tl

from torch_ext.call.modes import MODES
from torch_ext.kernels.cuda.job import Axis, Job
from torch_ext.kernels.cuda.launch import device_function
from torch_ext.kernels.cuda.like_torch import follow_torch


@triton.constexpr_function
def sum_type(dtype: tl.dtype) -> tl.dtype:
    return tl.float64 if dtype == tl.float64 else tl.float32


@device_function
def sample_taps(grid: tl.tensor, job: Job, points: tl.tuple, dtype: tl.constexpr) -> tl.tuple:
    """A tuple of taps for each axis, and the points that exist and are not lost to the fill."""
    taps = ()
    _, _, kept = points
    for axis in tl.static_range(job.rank):
        x = job.pixel(grid, job, axis, points)
        along, reaches = taps_at(x, job.axes[axis], job.mode, dtype)
        if job.torchs_rule is not None:
            along, reaches = follow_torch(job.torchs_rule, x, job.axes[axis], along, reaches)
        taps += (along,)
        kept &= reaches
    return taps, kept


@device_function
def taps_at(x: tl.tensor, axis: Axis, mode: tl.constexpr, dtype: tl.constexpr) -> tl.tuple:
    """The taps of pixel coordinates along one axis, and whether they reach the image."""
    reaches = _reaches_image(x, axis, mode)
    return _axis_taps(tl.where(reaches, x, 0), axis, mode, dtype), reaches


@device_function
def plane_taps(taps: tl.tuple, plane: tl.tensor) -> tl.tuple:
    """`taps` with only one of the first axis's, for a turn of the loop over `job.planes`."""
    tap = ()
    for field in tl.static_range(len(taps[0][0])):
        chosen = taps[0][0][field]
        for k in tl.static_range(1, len(taps[0])):
            chosen = tl.where(plane == k, taps[0][k][field], chosen)
        tap += (chosen,)
    return ((tap,),) + taps[1:]  # noqa: RUF005 (Triton cannot unpack into a tuple)


@triton.constexpr_function
def _row(mode: str, field: str) -> int:
    return getattr(MODES[mode], field)


@triton.constexpr_function
def _offset(mode: str, tap: int) -> int:
    return list(MODES[mode].taps)[tap]


@triton.constexpr_function
def _coefficient(mode: str, tap: int, order: int, power: int) -> float:
    """Of `t**power` in a tap's weight, differentiated `order` times."""
    polynomial = list(MODES[mode].taps.values())[tap]
    power += order
    return float(polynomial[power] * math.perm(power, order)) if power < len(polynomial) else 0.0


@device_function
def _reaches_image(x: tl.tensor, axis: Axis, mode: tl.constexpr) -> tl.tensor:
    if axis.padding == "border":
        reaches = x == x
    elif axis.padding == "constant" and _row(mode, "rounds"):
        cell = _cell(x, axis, mode)
        reaches = (cell >= 0) & (cell <= axis.last)
    elif axis.padding == "constant":
        reaches = (x >= -_offset(mode, -1)) & (x - axis.last < 1 - _offset(mode, 0))
    else:  # further out, floats skip pixels
        reaches = tl.abs(x) < 2.0 ** (x.dtype.fp_mantissa_width + 1)
    return reaches


@device_function
def _cell(x: tl.tensor, axis: Axis, mode: tl.constexpr) -> tl.tensor:
    """The pixel that the taps are counted from."""
    if _row(mode, "rounds") and axis.ties_up:
        cell = tl.floor(x + 0.5)
    elif _row(mode, "rounds"):
        # Adding a number whose last bit is worth 1 rounds half to even.
        whole: tl.constexpr = 2.0**x.dtype.fp_mantissa_width
        push = tl.where(x < 0, -whole, whole)
        cell = tl.where(tl.abs(x) < whole, (x + push) - push, x)
    else:
        cell = tl.floor(x)
    return cell


@device_function
def _axis_taps(x: tl.tensor, axis: Axis, mode: tl.constexpr, dtype: tl.constexpr) -> tl.tuple:
    # Border and reflection fold each tap or the coordinate, as the mode says. Circular folds taps.
    folds: tl.constexpr = _row(mode, "folds_taps")
    periodic: tl.constexpr = axis.padding == "circular" or (folds and axis.padding == "reflection")
    gain = tl.full((), 1, x.dtype) if axis.gain is None else axis.gain
    if folds and axis.padding == "border":
        x = tl.minimum(tl.maximum(x, -_offset(mode, -1)), axis.last + (1 - _offset(mode, 0)))
    elif axis.padding != "constant" and not periodic:
        if axis.padding == "reflection":
            phase = _remainder(tl.abs(x - axis.mirror), axis)
            returning = phase > axis.period * 0.5
            gain = tl.where(returning ^ (x < axis.mirror), -gain, gain)
            x = tl.where(returning, axis.period - phase, phase) + axis.mirror
        gain = tl.where((x > 0) & (x < axis.last), gain, 0)
        x = tl.minimum(tl.maximum(x, 0), axis.last)

    cell = _cell(x, axis, mode)
    fraction = x - cell
    first = cell if _offset(mode, 0) == 0 else cell + _offset(mode, 0)
    if periodic:
        period = axis.period.to(axis.size.dtype)
        index = _remainder(tl.abs(first), axis).to(axis.size.dtype)
        index = tl.where((first < 0) & (index > 0), period - index, index)
    else:
        index = first.to(axis.size.dtype)

    taps = ()
    for k in tl.static_range(_offset(mode, -1) - _offset(mode, 0) + 1):
        pixel = index
        inside = tl.full(x.shape, True, tl.int1)
        if axis.padding == "constant":
            inside = (index >= 0) & (index < axis.size)
        elif folds and axis.padding == "border":
            pixel = tl.minimum(tl.maximum(index, 0), axis.size - 1)
        elif folds and axis.padding == "reflection":
            pixel = tl.minimum(index, period - (axis.mirror < 0).to(tl.int32) - index)
        elif _offset(mode, k) != 0 and not periodic:
            inside = index < axis.size if _offset(mode, k) > 0 else index >= 0
        weight = _weight(fraction, gain, mode, k, axis.derivative).to(dtype)
        slope = _weight(fraction, gain, mode, k, axis.derivative + 1).to(dtype)
        taps += ((pixel, inside, weight, slope),)
        index += 1
        if periodic:
            index = tl.where(index == period, 0, index)
    return taps


@device_function
def _remainder(x: tl.tensor, axis: Axis) -> tl.tensor:
    """`x % axis.period` for x >= 0, exactly, which Triton's `%` is not."""
    rest = tl.fma(tl.floor(x * axis.frequency), -axis.period, x)  # at most one period off
    rest = tl.where(rest < 0, rest + axis.period, rest)
    return tl.where(rest >= axis.period, rest - axis.period, rest)


@device_function
def _weight(
    t: tl.tensor, gain: tl.tensor, mode: tl.constexpr, tap: tl.constexpr, order: tl.constexpr
) -> tl.tensor:
    degree: tl.constexpr = max(_row(mode, "degree") - order, 0)
    weight = tl.full(t.shape, _coefficient(mode, tap, order, degree), t.dtype)
    for power in tl.static_range(degree - 1, -1, -1):
        weight = tl.fma(weight, t, tl.full(t.shape, _coefficient(mode, tap, order, power), t.dtype))
    for _ in tl.static_range(order):
        weight *= gain
    return weight
