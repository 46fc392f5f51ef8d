"""A matrix takes a point's index to the pixel that it reads. A homography's last row divides.

Under supersampling, a point's last place is the number of its sample within `job.block`.
"""

import math

import torch
import triton.language as tl
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.spec import Spec
from torch_ext.kernels.cuda.job import GridStrides, Job
from torch_ext.kernels.cuda.launch import device_function
from torch_ext.kernels.cuda.offsets import unravel
from torch_ext.kernels.cuda.rounding import divide
from torch_ext.kernels.cuda.sources import theta
from torch_ext.kernels.cuda.sources.flow import constants

__all__ = ["adjoint", "constants", "example", "layout", "pixel"]


def layout(spec: Spec, steps: list[int], last: int) -> tuple[list[int], list[int]]:
    rows, columns = theta.layout(spec, steps, last)
    return [*rows, steps[0] * spec.rank] if spec.source == "homography" else rows, columns


def example(spec: Spec, noise: Tensor) -> Tensor:
    """A quotient that is rounded once keeps its cell. A vote needs exact weights as well."""
    identity = torch.eye(*noise.shape[1:], dtype=noise.dtype, device=noise.device)
    matrix = (noise * 4).round() / 8 + identity
    if spec.source == "homography":
        matrix[:, -1] = 0 if MODES[spec.mode].votes else noise[:, -1].abs() / 8
        matrix[:, -1, -1] = 0.5
    return matrix


@device_function
def pixel(matrix: tl.tensor, job: Job, axis: tl.constexpr, points: tl.tuple) -> tl.tensor:
    x = _row(matrix, job, axis, points)
    if len(job.grid.components) > job.rank:
        divisor = _row(matrix, job, job.rank, points)
        x = tl.where(divisor == 0, math.nan, divide(x, divisor))
    return x


@device_function
def adjoint(
    out: tl.tensor,
    strides: GridStrides,
    matrix: tl.tensor,
    job: Job,
    points: tl.tuple,
    slopes: tl.tuple,
) -> None:
    real: tl.constexpr = out.dtype.element_ty
    if len(job.grid.components) > job.rank:
        slopes = _by_row(matrix, job, points, slopes)
    for row in tl.static_range(len(slopes)):
        entries = out + strides.components[row] + tl.program_id(0).to(tl.int64) * strides.batch
        for column in tl.static_range(job.rank + 1):
            moments = slopes[row].to(real)
            if column < job.rank:
                moments *= points[1][column].to(real)
            tl.store(entries + strides.axes[column], tl.sum(tl.sum(moments, 1), 0))


@device_function
def _row(matrix: tl.tensor, job: Job, row: tl.constexpr, points: tl.tuple) -> tl.tensor:
    batch, position, _ = points
    real: tl.constexpr = job.axes[0].last.dtype
    entries = matrix + job.grid.components[row] + batch * job.grid.batch
    x = tl.load(entries + job.grid.axes[job.rank]).to(real)
    for axis in tl.static_range(job.rank):
        step, index = tl.load(entries + job.grid.axes[axis]).to(real), position[axis].to(real)
        if job.block is not None:
            # Dividing the entry, and not the index, keeps a reduction by k on whole pixels.
            k, within = job.block[axis].value.to(real), unravel(position[job.rank], job.block)[axis]
            step, index = divide(step, k), index * k + within.to(real) + (1 - k) * 0.5
        x += step * index
    return x


@device_function
def _by_row(matrix: tl.tensor, job: Job, points: tl.tuple, slopes: tl.tuple) -> tl.tuple:
    """From the slopes by the quotients to those by a homography's rows, or 0 at infinity."""
    divisor = _row(matrix, job, job.rank, points)
    scale = divide(tl.full(divisor.shape, 1, divisor.dtype), divisor)
    placed = scale * scale < math.inf
    rates, last = (), tl.full(divisor.shape, 0, divisor.dtype)
    for axis in tl.static_range(job.rank):
        x, rate = _row(matrix, job, axis, points) * scale, slopes[axis].to(scale.dtype) * scale
        placed &= tl.abs(x) < math.inf
        rates += (rate,)
        last -= rate * x
    rates += (last,)
    finite = ()
    for row in tl.static_range(len(rates)):
        finite += (tl.where(placed, rates[row], 0),)
    return finite
