"""The whole pixels under a correlation's window: `job.block` of them, about a centre's cell."""

import triton.language as tl

from torch_ext.kernels.cuda.job import Job
from torch_ext.kernels.cuda.launch import device_function
from torch_ext.kernels.cuda.offsets import unravel
from torch_ext.kernels.cuda.sources.flow import adjoint, constants, layout
from torch_ext.kernels.cuda.sources.grid import load_component

__all__ = ["adjoint", "constants", "layout", "pixel"]


@device_function
def pixel(centres: tl.tensor, job: Job, axis: tl.constexpr, points: tl.tuple) -> tl.tensor:
    cell = tl.floor(load_component(centres, job, axis, points))
    radius = (job.block[axis].value >> 1) - 1
    return cell + (unravel(points[1][1], job.block)[axis] - radius).to(cell.dtype)
