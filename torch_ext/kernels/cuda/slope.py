"""The backward of pull: the grid's gradient and, in the same pass, the image's."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_ext.call.shapes import dense
from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda.fills import fill_of
from torch_ext.kernels.cuda.gather import gather, zeros
from torch_ext.kernels.cuda.job import GridStrides, Job, Strides
from torch_ext.kernels.cuda.launch import Number, Pointer
from torch_ext.kernels.cuda.offsets import channel_steps, locate_rows, tile_channels
from torch_ext.kernels.cuda.planner import Planner
from torch_ext.kernels.cuda.push import (
    Scatter,
    first_dtype,
    load_step,
    plan_pass,
    prepare_rows,
    scatter_step,
)
from torch_ext.kernels.cuda.repack import plan_repack
from torch_ext.kernels.cuda.taps import sum_type


def plan(
    spec: Spec, operands: Sequence[Any], deterministic: bool, like: Planner | None = None
) -> tuple[Launcher, Planner]:
    image, samples, grid, grid_grad, image_grad = operands
    images = [image, image_grad] if image_grad else [image]
    atomics = first_dtype(image_grad, deterministic) if image_grad else None
    planner = Planner(spec, images, [grid, grid_grad], samples, atomics, like)
    layout, repack = plan_repack(planner, image)
    in_parts = planner.one_entry or planner.starved
    scatter = image_grad and Scatter(
        planner, image_grad, deterministic, partial(plan_pass, planner)
    )
    job, programs = planner.job(split_channels=planner.starved, fewest_steps=2)
    parts = _one_part(planner, programs[0]) if in_parts else grid_grad
    rows_apart = planner.tile.rows if planner.one_entry else 1
    all_parts = (
        programs[1] * rows_apart,
        grid_grad.shape[0],
        parts.shape[0] // grid_grad.shape[0],
        *parts.shape[1:],
    )
    part_type = parts.dtype
    pointers = [planner.pointer(layout), planner.pointer(samples)]
    pointers += [Pointer(grid.dtype), Pointer(part_type)]
    kernel = planner.kernel(
        _slope,
        programs,
        [*pointers, planner.pointer(scatter.target)] if scatter else pointers,
        *([planner.image_strides(scatter.target)] if scatter else [None, None]),
        job,
        planner.image_strides(layout),
        planner.sample_strides(),
        planner.grid_strides(parts),
        Number(math.prod(parts.shape), torch.int64) if planner.starved or rows_apart > 1 else None,
        fill_of(spec, image.dtype).outside,
    )

    def launch(
        image: Tensor, samples: Tensor, grid: Tensor, grid_grad: Tensor, image_grad: Tensor
    ) -> None:
        image = repack(image)
        gradient = grid.new_empty(all_parts, dtype=part_type) if in_parts else grid_grad
        if scatter is None:
            kernel(image, samples, grid, gradient)
        else:
            target = scatter.begin(grid, image_grad)
            kernel(image, samples, grid, gradient, target)
            scatter.finish((samples, grid), target, image_grad)
        if in_parts:  # a sum without atomics, so it is reproducible
            grid_grad.copy_(gradient.sum((0, 2)))

    return launch, planner


def _one_part(planner: Planner, point_tiles: int) -> Operand:
    """The gradient from one group of channels. Each of its programs has a matrix of its own."""
    batch, *rest = planner.grid.shape
    return dense(
        planner.grid._replace(dtype=planner.real),
        (point_tiles if planner.one_entry else batch, *rest),
    )


@triton.jit
def _slope(
    image: tl.tensor,
    samples: tl.tensor,
    grid: tl.tensor,
    gradient: tl.tensor,
    target: tl.tensor,
    target_strides: Strides,
    job: Job,
    image_strides: Strides,
    sample_strides: Strides,
    gradient_strides: GridStrides,
    part_stride: tl.tensor,
    outside: tl.tensor,
) -> None:
    dtype: tl.constexpr = sum_type(image.dtype.element_ty)
    points = locate_rows(job.lattice)
    batch = points[0][0]
    rows, offsets = prepare_rows(grid, job, points, sample_strides, dtype)
    totals = zeros(job, len(rows) * job.rank, dtype)

    step, end = channel_steps(job)
    while step < end:
        values, added = (), ()
        for row in tl.static_range(len(rows)):
            taps, kept = rows[row]
            loaded = load_step(samples, sample_strides, job, step, offsets[row], points[row][2])
            sums = totals[row * job.rank : (row + 1) * job.rank]
            for tile in tl.static_range(job.unroll):
                channel, exists = tile_channels(job, step, tile)
                mask = exists & kept
                rates = gather(image, image_strides, job, channel, batch, mask, taps, outside, True)
                further = ()
                for axis in tl.static_range(job.rank):
                    further += (tl.fma(rates[1 + axis], loaded[tile], sums[axis]),)
                sums = further
            values += (loaded,)
            added += sums
        totals = added
        if target is not None:
            scatter_step(target, target_strides, job, step, batch, rows, values, None)
        step += 1

    if part_stride is not None:
        gradient += tl.program_id(1) * part_stride * (len(rows) if job.lattice.one_entry else 1)
    for line in tl.static_range(len(rows)):
        slopes = ()
        for each in tl.static_range(line * job.rank, (line + 1) * job.rank):
            slopes += (tl.where(rows[line][1], tl.sum(totals[each], 0, keep_dims=True), 0),)
        if line > 0 and job.lattice.one_entry:  # each row's matrix is a part of its own
            gradient += part_stride
        job.adjoint(gradient, gradient_strides, grid, job, points[line], slopes)
