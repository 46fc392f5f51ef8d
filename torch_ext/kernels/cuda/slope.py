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
from torch_ext.kernels.cuda.buffers import repack
from torch_ext.kernels.cuda.fills import fill_of
from torch_ext.kernels.cuda.gather import gather, zeros
from torch_ext.kernels.cuda.job import GridStrides, Job, Strides
from torch_ext.kernels.cuda.launch import Number, Pointer
from torch_ext.kernels.cuda.offsets import channel_steps, locate, point_offset, tile_channels
from torch_ext.kernels.cuda.planner import Planner
from torch_ext.kernels.cuda.push import Scatter, first_dtype, load_step, plan_pass, scatter_step
from torch_ext.kernels.cuda.taps import sample_taps, sum_type


def plan(
    spec: Spec, operands: Sequence[Any], deterministic: bool, like: Planner | None = None
) -> tuple[Launcher, Planner]:
    image, samples, grid, grid_grad, image_grad = operands
    images = [image, image_grad] if image_grad else [image]
    atomics = first_dtype(image_grad, deterministic) if image_grad else None
    planner = Planner(spec, images, [grid, grid_grad], samples, atomics, like)
    layout = planner.tile.layout(image)
    packed = None if layout is image else layout
    in_parts = planner.one_entry or planner.starved
    scatter = image_grad and Scatter(
        planner, image_grad, deterministic, partial(plan_pass, planner)
    )
    job, programs = planner.job(split_channels=planner.starved, fewest_steps=2)
    parts = _one_part(planner, programs[0]) if in_parts else grid_grad
    all_parts = (
        programs[1],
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
        Number(math.prod(parts.shape), torch.int64) if planner.starved else None,
        fill_of(spec, image.dtype).outside,
    )

    def launch(
        image: Tensor, samples: Tensor, grid: Tensor, grid_grad: Tensor, image_grad: Tensor
    ) -> None:
        image = repack(image, packed) if packed else image
        gradient = grid.new_empty(all_parts, dtype=part_type) if in_parts else grid_grad
        if scatter is None:
            kernel(image, samples, grid, gradient)
        else:
            target = scatter.begin(image_grad)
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
    points = locate(job.lattice)
    batch, position, live = points
    taps, kept = sample_taps(grid, job, points, dtype)
    offset = point_offset(sample_strides, batch, position)
    totals = zeros(job, job.rank, dtype)

    step, end = channel_steps(job)
    while step < end:
        values = load_step(samples, sample_strides, job, step, offset, live)
        for tile in tl.static_range(job.unroll):
            channel, exists = tile_channels(job, step, tile)
            mask = exists & kept
            rates = gather(image, image_strides, job, channel, batch, mask, taps, outside, True)
            added = ()
            for axis in tl.static_range(job.rank):
                added += (tl.fma(rates[1 + axis], values[tile], totals[axis]),)
            totals = added
        if target is not None:
            scatter_step(target, target_strides, job, step, batch, kept, taps, values, None)
        step += 1

    slopes = ()
    for axis in tl.static_range(job.rank):
        slopes += (tl.where(kept, tl.sum(totals[axis], 0, keep_dims=True), 0),)
    if part_stride is not None:
        gradient += tl.program_id(1) * part_stride
    job.adjoint(gradient, gradient_strides, grid, job, points, slopes)
