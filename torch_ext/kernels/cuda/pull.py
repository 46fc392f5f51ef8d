"""Gather: each sample is the weighted sum of its taps, a mean of such sums, or a copy."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.spec import Operand, Spec, widened
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda.fills import (
    BITS,
    Fill,
    bits_of,
    fill_as,
    fill_of,
    plan_table,
    unspoiled,
)
from torch_ext.kernels.cuda.gather import gather_step, zeros
from torch_ext.kernels.cuda.job import Job, Strides
from torch_ext.kernels.cuda.launch import Pointer, device_function, scalar
from torch_ext.kernels.cuda.offsets import (
    channel_steps,
    locate,
    point_offset,
    sample_pointers,
    tile_channels,
    with_term,
)
from torch_ext.kernels.cuda.planner import Planner
from torch_ext.kernels.cuda.repack import plan_repack
from torch_ext.kernels.cuda.rounding import add_compensated, divide, store
from torch_ext.kernels.cuda.taps import sample_taps, sum_type
from torch_ext.kernels.cuda.vote import vote


def plan(
    spec: Spec, operands: Sequence[Operand], deterministic: bool, like: Planner | None = None
) -> tuple[Launcher, Planner]:
    image, grid, samples = operands
    planner = Planner(spec, [image], [grid], samples, None, like)
    (layout, repack), mode, dtype = plan_repack(planner, image), MODES[spec.mode], image.dtype
    job, programs = planner.job(split_channels=True, pulls=True)
    count = planner.index(math.prod(spec.supersample)) if spec.supersample else None

    fills: list[Any]
    if mode.votes:
        fills = bits_of(spec, dtype)
        function, rest = vote, (fills[0], count)
        dtype = torch.uint8 if dtype == torch.bool else dtype
    elif mode.rounds and count is None:  # only copies, so one kernel serves all types of a width
        fills = bits_of(spec, dtype)
        function, rest, dtype = _copy_nearest, (fills[0],), BITS[dtype.itemsize]
    else:
        fills, fill = [scalar(each, widened(dtype)) for each in spec.fills], fill_of(spec, dtype)
        function, rest = (_interpolate, (fill,)) if count is None else (_average, (fill, count))
    read, written = (planner.pointer(each._replace(dtype=dtype)) for each in (layout, samples))
    pointers = [read, Pointer(grid.dtype), written]
    arguments = job, planner.image_strides(layout), planner.sample_strides(), *rest

    if isinstance(spec.fill, tuple):
        table, write_table = plan_table(planner, fills)
        kernel = planner.kernel(function, programs, [*pointers, table], *arguments)

        def launch(image: Tensor, grid: Tensor, samples: Tensor) -> None:
            kernel(image, grid, samples, write_table())
    else:
        launch = planner.kernel(function, programs, pointers, None, *arguments)
    if layout is image:
        return launch, planner
    return lambda image, grid, samples: launch(repack(image), grid, samples), planner


@device_function
def store_step(
    samples: tl.tensor,
    strides: Strides,
    job: Job,
    step: tl.tensor,
    offset: tl.tensor,
    live: tl.tensor,
    values: tl.tuple,
) -> None:
    for tile in tl.static_range(job.unroll):
        channel, exists = tile_channels(job, step, tile)
        store(sample_pointers(samples, strides, job, channel, offset), values[tile], exists & live)


@triton.jit
def _interpolate(
    image: tl.tensor,
    grid: tl.tensor,
    samples: tl.tensor,
    table: tl.tensor,
    job: Job,
    image_strides: Strides,
    sample_strides: Strides,
    fill: Fill,
) -> None:
    points = locate(job.lattice)
    batch, position, live = points
    taps, kept = sample_taps(grid, job, points, sum_type(image.dtype.element_ty))
    kept = unspoiled(kept, taps, fill)
    offset = point_offset(sample_strides, batch, position)

    step, end = channel_steps(job)
    while step < end:
        values = gather_step(image, image_strides, job, step, batch, kept, taps, fill, table)
        store_step(samples, sample_strides, job, step, offset, live, values)
        step += 1


@triton.jit
def _average(
    image: tl.tensor,
    matrix: tl.tensor,
    samples: tl.tensor,
    table: tl.tensor,
    job: Job,
    image_strides: Strides,
    sample_strides: Strides,
    fill: Fill,
    count: tl.tensor,
) -> None:
    dtype: tl.constexpr = sum_type(image.dtype.element_ty)
    points = locate(job.lattice)
    batch, position, live = points
    offset = point_offset(sample_strides, batch, position)

    step, end = channel_steps(job)
    while step < end:
        # Thousands of 16-bit pixels add up to more than float32 holds exactly.
        totals, excess = zeros(job, job.unroll, dtype), zeros(job, job.unroll, dtype)
        term = tl.full((), 0, count.dtype)
        while term < count:
            taps, kept = sample_taps(matrix, job, with_term(points, term), dtype)
            kept = unspoiled(kept, taps, fill)
            values = gather_step(image, image_strides, job, step, batch, kept, taps, fill, table)
            totals, excess = add_compensated(totals, excess, values)
            term += 1
        means = ()
        for tile in tl.static_range(job.unroll):
            means += (divide(totals[tile], count.to(dtype)),)
        store_step(samples, sample_strides, job, step, offset, live, means)
        step += 1


@triton.jit
def _copy_nearest(
    image: tl.tensor,
    grid: tl.tensor,
    samples: tl.tensor,
    table: tl.tensor,
    job: Job,
    image_strides: Strides,
    sample_strides: Strides,
    fill_bits: tl.tensor,
) -> None:
    points = locate(job.lattice)
    batch, position, live = points
    taps, kept = sample_taps(grid, job, points, tl.float32)
    pixel = batch * image_strides.batch
    for axis in tl.static_range(len(taps)):
        pixel += taps[axis][0][0] * image_strides.axes[axis]
    offset = point_offset(sample_strides, batch, position)

    step, end = channel_steps(job)
    while step < end:
        bits = ()
        for tile in tl.static_range(job.unroll):
            channel, exists = tile_channels(job, step, tile)
            fill = fill_as(image.dtype.element_ty, fill_bits, table, channel, exists)
            bits += (tl.load(image + channel * image_strides.channel + pixel, exists & kept, fill),)
        for tile in tl.static_range(job.unroll):
            channel, exists = tile_channels(job, step, tile)
            pointers = sample_pointers(samples, sample_strides, job, channel, offset)
            tl.store(pointers, bits[tile], exists & live)
        step += 1
