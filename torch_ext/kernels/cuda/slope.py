"""The backward of pull: the grid's gradient and, in the same pass, the image's."""

# Triton code grows its tuples.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl
from torch import Tensor

from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda.coords import (
    channel_steps,
    from_centre,
    locate,
    point_offset,
    tile_channels,
)
from torch_ext.kernels.cuda.job import GridStrides, Job, Planner, Strides
from torch_ext.kernels.cuda.launch import Kernel, Pointer, device_function
from torch_ext.kernels.cuda.pull import gather, outside_value, repack, zeros
from torch_ext.kernels.cuda.push import (
    Scatter,
    by_determinism,
    first_dtype,
    load_step,
    scatter_step,
)
from torch_ext.kernels.cuda.rounding import store
from torch_ext.kernels.cuda.taps import sample_taps, sum_type
from torch_ext.kernels.cuda.tiling import choose_tile


def plan_slope(
    spec: Spec,
    image: Operand,
    samples: Operand,
    grid: Operand,
    grid_grad: Operand,
    image_grad: Operand | None,
) -> Launcher:
    def plan(deterministic: bool) -> Launcher:
        adds = None if image_grad is None else first_dtype(image_grad, deterministic)
        tile = choose_tile(spec, image, grid, samples, atomics=adds)
        source = tile.layout(image)
        if image_grad is None:
            pusher, targets = None, []
        else:
            pusher = Scatter(spec, tile, samples, grid, image_grad, deterministic)
            targets = [pusher.target]
        planner = Planner(spec, tile, [source, *targets], [grid, grid_grad], samples)
        slopes = _theta_parts(planner) if planner.affine else grid_grad
        job, programs = planner.job(split_channels=False)
        pointers = [planner.pointer(source), planner.pointer(samples)]
        pointers += [Pointer(grid.dtype), Pointer(slopes.dtype), *map(planner.pointer, targets)]
        kernel = Kernel(
            _slope,
            programs,
            image.device,
            pointers,
            *([planner.image_strides(targets[0])] if targets else [None, None]),
            job,
            planner.image_strides(source),
            planner.sample_strides(),
            planner.grid_strides(slopes),
            outside_value(spec, image.dtype),
        )
        repacks = source is not image

        def launch(
            image: Tensor, samples: Tensor, grid: Tensor, grid_grad: Tensor, image_grad: Tensor
        ) -> None:
            image = repack(image, source) if repacks else image
            parts = grid_grad
            if planner.affine:
                parts = grid.new_empty(slopes.shape, dtype=slopes.dtype)
            if pusher is None:
                kernel(image, samples, grid, parts)
            else:
                target = pusher.begin(image_grad)
                kernel(image, samples, grid, parts, target)
                pusher.finish(samples, grid, target, image_grad)
            if planner.affine:  # no atomics, so it is reproducible
                grid_grad.copy_(parts.unflatten(0, (len(grid_grad), -1)).sum(1))

        return launch

    return plan(False) if image_grad is None else by_determinism(plan)


def _theta_parts(planner: Planner) -> Operand:
    """One gradient of theta for each program."""
    rank = planner.spec.rank
    shape, strides = (planner.point_tiles, rank, rank + 1), (rank * (rank + 1), rank + 1, 1)
    return Operand(shape, strides, planner.real, planner.grid.device)


@triton.jit
def _slope(
    image: tl.tensor,
    samples: tl.tensor,
    grid: tl.tensor,
    slopes: tl.tensor,
    target: tl.tensor,
    target_strides: Strides,
    job: Job,
    image_strides: Strides,
    sample_strides: Strides,
    slope_strides: GridStrides,
    outside: tl.tensor,
) -> None:
    dtype: tl.constexpr = sum_type(image.dtype.element_ty)
    batch, position, live = locate(job)
    taps, kept = sample_taps(grid, job, batch, position, live, dtype)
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

    for axis in tl.static_range(len(taps)):
        slope = tl.where(kept, tl.sum(totals[axis], 0, keep_dims=True), 0)
        component = slopes + slope_strides.components[axis]
        if job.source == "affine":
            _store_theta_row(component, slope_strides, slope, job, axis, position)
        else:
            store(component + point_offset(slope_strides, batch, position), slope, live)


@device_function
def _store_theta_row(
    row: tl.tensor,
    strides: GridStrides,
    slope: tl.tensor,
    job: Job,
    axis: tl.constexpr,
    position: tl.tuple,
) -> None:
    real: tl.constexpr = row.dtype.element_ty
    row += tl.program_id(0).to(tl.int64) * strides.batch
    slope = slope.to(real)
    for column in tl.static_range(len(position)):
        moment = tl.sum(tl.sum(slope * from_centre(job, column, position, real), 1), 0)
        tl.store(row + strides.axes[column], moment * job.axes[axis].stretch[column])
    tl.store(row + strides.axes[len(position)], tl.sum(tl.sum(slope, 1), 0) * job.axes[axis].scale)
