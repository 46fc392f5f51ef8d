"""Gather: each sample is the weighted sum of its taps."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda.job import Job, Strides
from torch_ext.kernels.cuda.launch import Pointer, device_function, scalar
from torch_ext.kernels.cuda.offsets import (
    channel_steps,
    image_offsets,
    locate,
    point_offset,
    sample_pointers,
    tile_channels,
)
from torch_ext.kernels.cuda.planner import Planner
from torch_ext.kernels.cuda.rounding import store
from torch_ext.kernels.cuda.taps import plane_taps, sample_taps, sum_type
from torch_ext.kernels.reference.pull import sum_dtype

BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def plan(
    spec: Spec, operands: Sequence[Operand], deterministic: bool, like: Planner | None = None
) -> tuple[Launcher, Planner]:
    image, grid, samples = operands
    planner = Planner(spec, [image], [grid], samples, None, like)
    layout = planner.tile.layout(image)
    job, programs = planner.job(split_channels=True)

    if MODES[spec.mode].rounds:  # only copies, so one kernel serves all types of a width
        function, dtype = _copy_nearest, BITS[image.dtype.itemsize]
        fill = torch.full((), spec.fill, dtype=image.dtype, device="cpu")
        fills = (np.int64(fill.view(dtype).item()),)
    else:
        function, dtype = _interpolate, image.dtype
        lost = 0.0 if any(spec.derivative) else spec.fill  # of a sample that reaches no pixel
        lost_value = scalar(lost, sum_dtype(dtype)) if spec.fill else None
        fills = outside_value(spec, dtype), lost_value, not math.isfinite(spec.fill)
    read, written = (planner.pointer(each._replace(dtype=dtype)) for each in (layout, samples))
    pointers = [read, Pointer(grid.dtype), written]
    strides = planner.image_strides(layout), planner.sample_strides()
    kernel = planner.kernel(function, programs, pointers, job, *strides, *fills)
    if layout is image:
        return kernel, planner
    return lambda image, grid, samples: kernel(repack(image, layout), grid, samples), planner


def outside_value(spec: Spec, dtype: torch.dtype) -> np.floating | None:
    """What a tap outside the image adds to a sum, or None for zero, which costs nothing."""
    fill = spec.with_finite_fill().fill
    return scalar(fill, sum_dtype(dtype)) if fill else None


def repack(image: Tensor, layout: Operand) -> Tensor:
    return image.new_empty_strided(layout.shape, layout.strides).copy_(image)


@device_function
def gather(
    image: tl.tensor,
    strides: Strides,
    job: Job,
    channel: tl.tensor,
    batch: tl.tensor,
    mask: tl.tensor,
    taps: tl.tuple,
    outside: tl.tensor,
    with_slopes: tl.constexpr = False,
) -> tl.tuple:
    """One tile's samples, and after them, if asked, their slopes along each axis."""
    start, offset = image_offsets(taps, strides, channel, batch)
    image += start
    if job.planes == 1:
        sums = _weigh(image, offset, mask, taps, strides.axes, outside, with_slopes)
    else:
        sums = zeros(job, 1 + job.rank if with_slopes else 1, sum_type(image.dtype.element_ty))
        for plane in range(job.planes):
            some = plane_taps(taps, plane)
            parts = _weigh(image, offset, mask, some, strides.axes, outside, with_slopes)
            added = ()
            for i in tl.static_range(len(sums)):
                added += (sums[i] + parts[i],)
            sums = added
    return sums


@device_function
def zeros(job: Job, count: tl.constexpr, dtype: tl.constexpr) -> tl.tuple:
    tiles = ()
    for _ in tl.static_range(count):
        tiles += (tl.full((job.tile_channels, job.tile_points), 0, dtype),)
    return tiles


@device_function
def _weigh(
    image: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    taps: tl.tuple,
    strides: tl.tuple,
    outside: tl.tensor,
    with_slopes: tl.constexpr,
    axis: tl.constexpr = 0,
) -> tl.tuple:
    """`gather` over `axis` and later axes, at the `offset` that the earlier ones have reached."""
    sums = ()
    for k in tl.static_range(len(taps[axis])):
        pixel, inside, weight, slope = taps[axis][k]
        here, inside = offset + pixel * strides[axis], mask & inside
        if axis + 1 < len(taps):
            inner = _weigh(image, here, inside, taps, strides, outside, with_slopes, axis + 1)
        else:
            # Select, never multiply by a mask: a NaN pixel must not leak to samples outside.
            pixels = tl.load(image + here, inside, other=0).to(weight.dtype)
            inner = (pixels if outside is None else tl.where(inside, pixels, outside),)
        terms = ((inner[0], weight),)
        if with_slopes:
            terms += ((inner[0], slope),)
            for i in tl.static_range(1, len(inner)):
                terms += ((inner[i], weight),)
        added = ()
        for i in tl.static_range(len(terms)):
            value, factor = terms[i]
            added += (value * factor if k == 0 else tl.fma(value, factor, sums[i]),)
        sums = added
    return sums


@triton.jit
def _interpolate(
    image: tl.tensor,
    grid: tl.tensor,
    samples: tl.tensor,
    job: Job,
    image_strides: Strides,
    sample_strides: Strides,
    outside: tl.tensor,
    lost_value: tl.tensor,
    contagious: tl.constexpr,
) -> None:
    dtype: tl.constexpr = sum_type(image.dtype.element_ty)
    points = locate(job)
    batch, position, live = points
    taps, kept = sample_taps(grid, job, points, dtype)
    if contagious:  # a NaN or infinite fill takes over every sample that gives it weight
        for axis in tl.static_range(len(taps)):
            for k in tl.static_range(len(taps[axis])):
                _, inside, weight, _ = taps[axis][k]
                kept &= inside | (weight == 0)
    offset = point_offset(sample_strides, batch, position)

    step, end = channel_steps(job)
    while step < end:
        totals = ()
        for tile in tl.static_range(job.unroll):
            channel, exists = tile_channels(job, step, tile)
            totals += gather(
                image, image_strides, job, channel, batch, exists & kept, taps, outside
            )
        for tile in tl.static_range(job.unroll):
            channel, exists = tile_channels(job, step, tile)
            total = totals[tile] if lost_value is None else tl.where(kept, totals[tile], lost_value)
            pointers = sample_pointers(samples, sample_strides, job, channel, offset)
            store(pointers, total, exists & live)
        step += 1


@triton.jit
def _copy_nearest(
    image: tl.tensor,
    grid: tl.tensor,
    samples: tl.tensor,
    job: Job,
    image_strides: Strides,
    sample_strides: Strides,
    fill_bits: tl.tensor,
) -> None:
    points = locate(job)
    batch, position, live = points
    taps, kept = sample_taps(grid, job, points, tl.float32)
    pixel = batch * image_strides.batch
    for axis in tl.static_range(len(taps)):
        pixel += taps[axis][0][0] * image_strides.axes[axis]
    offset = point_offset(sample_strides, batch, position)
    fill = fill_bits.to(image.dtype.element_ty)

    step, end = channel_steps(job)
    while step < end:
        bits = ()
        for tile in tl.static_range(job.unroll):
            channel, exists = tile_channels(job, step, tile)
            bits += (tl.load(image + channel * image_strides.channel + pixel, exists & kept, fill),)
        for tile in tl.static_range(job.unroll):
            channel, exists = tile_channels(job, step, tile)
            pointers = sample_pointers(samples, sample_strides, job, channel, offset)
            tl.store(pointers, bits[tile], exists & live)
        step += 1
