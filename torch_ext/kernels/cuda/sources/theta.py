"""Theta maps normalized points to normalized coordinates, as in F.affine_grid.

An axis's `terms` are the pixels that a 1 is worth in each column of its row, then its centre.
"""

from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor

from torch_ext.call.spec import Spec, extent
from torch_ext.kernels.cuda.job import GridStrides, Job
from torch_ext.kernels.cuda.launch import device_function


def layout(spec: Spec, steps: list[int], last: int) -> tuple[list[int], list[int]]:
    """The offset of each image axis's row, and of each point axis's column and then the last."""
    order = [spec.component(axis) for axis in range(spec.rank)]
    return [steps[0] * row for row in order], [last * column for column in (*order, spec.rank)]


def constants(spec: Spec, axis: int, size: int, points: Sequence[int]) -> tuple[None, list[float]]:
    span = extent(size, spec.align_corners)
    stretches = [span / max(extent(count, spec.align_corners), 1) for count in points]
    return None, [*stretches, span / 2, (size - 1) / 2]


def example(spec: Spec, noise: Tensor) -> Tensor:
    return noise / 2 + torch.eye(spec.rank, spec.rank + 1, dtype=noise.dtype, device=noise.device)


@device_function
def pixel(theta: tl.tensor, job: Job, axis: tl.constexpr, points: tl.tuple) -> tl.tensor:
    batch, position, _ = points
    terms, columns = job.axes[axis].terms, job.grid.axes
    real: tl.constexpr = terms[0].dtype
    row = theta + job.grid.components[axis] + batch * job.grid.batch
    x = tl.load(row + columns[job.rank]).to(real) * terms[job.rank] + terms[job.rank + 1]
    for column in tl.static_range(job.rank):
        step = tl.load(row + columns[column]).to(real) * terms[column]
        x += step * _from_centre(job, column, position, real)
    return x


@device_function
def adjoint(
    out: tl.tensor, strides: GridStrides, _: tl.tensor, job: Job, points: tl.tuple, slopes: tl.tuple
) -> None:
    real: tl.constexpr = out.dtype.element_ty
    for axis in tl.static_range(job.rank):
        row = out + strides.components[axis] + tl.program_id(0).to(tl.int64) * strides.batch
        for column in tl.static_range(job.rank + 1):
            moments = slopes[axis].to(real)
            if column < job.rank:
                moments *= _from_centre(job, column, points[1], real)
            total = tl.sum(tl.sum(moments, 1), 0)
            tl.store(row + strides.axes[column], total * job.axes[axis].terms[column])


@device_function
def _from_centre(job: Job, axis: tl.constexpr, position: tl.tuple, real: tl.constexpr) -> tl.tensor:
    return position[axis].to(real) - (job.lattice.axes[axis].value - 1).to(real) * 0.5
