"""A grid holds the coordinates themselves. Its value g is at pixel `(g + bias) * gain + shift`."""

from collections.abc import Sequence

import triton.language as tl
from torch import Tensor

from torch_ext.call.spec import Spec, extent
from torch_ext.kernels.cuda.job import GridStrides, Job
from torch_ext.kernels.cuda.launch import device_function
from torch_ext.kernels.cuda.offsets import point_offset
from torch_ext.kernels.cuda.rounding import store, unnormalize


def layout(spec: Spec, steps: list[int], last: int) -> tuple[list[int], list[int]]:
    """The offset of each image axis's component, and the stride of each point axis."""
    return [last * spec.component(axis) for axis in range(spec.rank)], steps


def constants(spec: Spec, axis: int, size: int, points: Sequence[int]) -> tuple[float, list[float]]:
    bias_and_shift = [1, 0 if spec.align_corners else -0.5] if spec.source != "pixel" else [0, 0.0]
    if spec.like_torch:  # on a single pixel, its gain of 0 turns an infinity into NaN
        return extent(size, spec.align_corners) / 2, bias_and_shift
    return spec.pixels_per_unit(size, axis), bias_and_shift


def example(spec: Spec, noise: Tensor) -> Tensor:
    grid = noise * 4 + 2.5 if spec.source == "pixel" else noise * 1.25
    return with_rows_alike(spec, grid, 1 if spec.source == "pixel" else 0.375)


def with_rows_alike(spec: Spec, grid: Tensor, step: float) -> Tensor:
    """Puts the second row of points about a pixel below the first, so that their atomics merge."""
    if spec.rank > 1 and grid.dim() > 3:
        grid[..., 1, :, :] = grid[..., 0, :, :]
        grid[..., 1, :, spec.component(spec.rank - 2)] += step
    return grid


@device_function
def load_component(grid: tl.tensor, job: Job, axis: tl.constexpr, points: tl.tuple) -> tl.tensor:
    batch, position, live = points
    pointers = grid + job.grid.components[axis] + point_offset(job.grid, batch, position)
    return tl.load(pointers, live).to(job.axes[axis].last.dtype)


@device_function
def pixel(grid: tl.tensor, job: Job, axis: tl.constexpr, points: tl.tuple) -> tl.tensor:
    bias, shift = job.axes[axis].terms
    return unnormalize(load_component(grid, job, axis, points) + bias, job.axes[axis].gain, shift)


@device_function
def adjoint(
    out: tl.tensor, strides: GridStrides, _: tl.tensor, job: Job, points: tl.tuple, slopes: tl.tuple
) -> None:
    batch, position, live = points
    offset = point_offset(strides, batch, position)
    for axis in tl.static_range(job.rank):
        store(out + strides.components[axis] + offset, slopes[axis], live)
