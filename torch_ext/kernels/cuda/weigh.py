"""The weighted family: the derivatives of `T = Σ weights[q, k] · sums[c, q] · samples[c, q, k]`.

One kernel gives that by the sums, and the other the rest. `attend.py` and `correlate.py` run the
same two on planners of their own.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_ext.call.shapes import dense
from torch_ext.call.spec import Operand, Spec, widened
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda.buffers import allocate
from torch_ext.kernels.cuda.fills import Fill, fill_of, unspoiled
from torch_ext.kernels.cuda.gather import gather, gather_step, zeros
from torch_ext.kernels.cuda.job import GridStrides, Job, Strides
from torch_ext.kernels.cuda.launch import Kernel, Number, Pointer
from torch_ext.kernels.cuda.offsets import (
    channel_steps,
    locate,
    point_offset,
    tile_channels,
    with_term,
)
from torch_ext.kernels.cuda.planner import Planner, steps_of
from torch_ext.kernels.cuda.pull import store_step
from torch_ext.kernels.cuda.push import Scatter, load_step, scatter_step
from torch_ext.kernels.cuda.repack import plan_repack
from torch_ext.kernels.cuda.rounding import add_compensated, store
from torch_ext.kernels.cuda.taps import sum_type
from torch_ext.kernels.cuda.terms import TermPlanner, term_taps


class BackwardStrides(NamedTuple):
    """Of the tensors that `_weigh_backward` has. The others' are None."""

    image: Any
    grid_grad: Any
    weights_grad: Any
    sums: Any
    weights: Any
    target: Any
    end: None = None  # unless a constant comes last, Triton 3.6 loses those in the inner tuples


def plan(
    spec: Spec, operands: Sequence[Operand], deterministic: bool, like: Planner | None = None
) -> tuple[Launcher, Planner]:
    image, grid, weights, sums = operands
    planner = TermPlanner(spec, image, sums, grid, [weights], like)
    return forward(planner, image, weights, sums), planner


def plan_backward(
    spec: Spec, operands: Sequence[Any], deterministic: bool, like: Planner | None = None
) -> tuple[Launcher, Planner]:
    image, sums, grid, weights, image_grad, *grads = operands
    planner = TermPlanner(
        spec, image, sums, grid, [weights, *grads], like, image_grad, deterministic
    )
    return backward(planner, image, sums, weights, image_grad, *grads), planner


def forward(planner: TermPlanner, image: Operand, weights: Operand, sums: Operand) -> Launcher:
    """`launch(image, grid, weights, sums)`."""
    layout, repack = plan_repack(planner, image)
    job, programs = planner.job(split_channels=True, summed_axes=1)
    pointers = [Pointer(planner.grid.dtype), Pointer(weights.dtype)]
    kernel = planner.kernel(
        _weigh,
        programs,
        [planner.pointer(layout), *pointers, planner.pointer(sums)],
        job,
        planner.levels,
        planner.index(planner.terms),
        planner.image_strides(layout),
        planner.plain_strides(steps_of(weights)),
        planner.sum_strides(sums),
        fill_of(planner.spec, image.dtype),
        planner.compensates,
    )
    if layout is image:
        return kernel
    return lambda image, *rest: kernel(repack(image), *rest)


def backward(
    planner: TermPlanner,
    image: Any,
    sums: Operand,
    weights: Operand | None,
    image_grad: Operand | None,
    grid_grad: Operand | None,
    weights_grad: Operand | None,
) -> Launcher:
    """`launch(image, sums, grid, weights, image_grad, grid_grad, weights_grad)`."""
    layout, repack = plan_repack(planner, image) if grid_grad or weights_grad else (None, None)
    packed, repack_sums = plan_repack(planner, sums)  # each is read K times, so a copy pays
    in_parts = planner.starved and layout is not None

    def part_stride(grad: Operand | None) -> Number | None:
        return Number(math.prod(grad.shape), torch.int64) if grad and in_parts else None

    def plan_pass(gathered: Sequence[Any], target: Any, units: Number | None) -> Kernel:
        pixels, slopes, dots = gathered
        split = pixels is None or in_parts
        job, programs = planner.job(split_channels=split, fewest_steps=2 if pixels else 1)
        peaks = None if units is None else target._replace(dtype=torch.int32)
        pointers = [pixels and planner.pointer(pixels)]
        pointers += [each and Pointer(each.dtype) for each in (slopes, dots)]
        pointers += [planner.pointer(packed), Pointer(planner.grid.dtype)]
        pointers += [weights and Pointer(weights.dtype)]
        pointers += [each and planner.pointer(each) for each in (target, peaks)]
        strides = BackwardStrides(
            pixels and planner.image_strides(pixels),
            slopes and planner.grid_strides(slopes),
            dots and planner.plain_strides(steps_of(dots)),
            planner.sum_strides(packed),
            weights and planner.plain_strides(steps_of(weights)),
            target and planner.image_strides(target),
        )
        outside = fill_of(planner.spec, sums.dtype).outside if pixels else None
        rest = units, job, planner.levels, strides, outside, any(planner.spec.derivative)
        apart = map(part_stride, (slopes, dots))
        return planner.kernel(_weigh_backward, programs, pointers, *rest, *apart)

    nothing = None, None, None
    scatter = image_grad and Scatter(
        planner, image_grad, planner.deterministic, lambda *rest: plan_pass(nothing, *rest)
    )
    grads = [grid_grad, weights_grad]
    if in_parts:
        grads = [x and x._replace(dtype=widened(sums.dtype)) for x in grads]
    kernel = plan_pass((layout, *grads), scatter and scatter.target, None)
    parts = [x and dense(x, (kernel.programs[1], math.prod(x.shape))) for x in grads if in_parts]

    def launch(
        image: Any, sums: Any, grid: Any, weights: Any, image_grad: Any, *grads: Any
    ) -> None:
        inputs = repack_sums(sums), grid, weights
        target: Any = scatter and scatter.begin(grid, image_grad)
        written = [each and allocate(each) for each in parts]
        kernel(repack and repack(image), *(written or grads), *inputs, target, None)
        if scatter:
            scatter.finish((*nothing, *inputs), target, image_grad)
        for grad, each in zip(grads, written, strict=False):
            if each is not None:
                _add_up(each, grad)

    return launch


def _add_up(parts: Tensor, result: Tensor) -> None:
    """Each part is in the order of the dense result's memory. No atomics, so it is reproducible."""
    result.as_strided(parts.shape[1:], (1,)).copy_(parts.sum(0))


@triton.jit
def _weigh(
    image: tl.tensor,
    grid: tl.tensor,
    weights: tl.tensor,
    sums: tl.tensor,
    job: Job,
    levels: tl.tuple,
    terms: tl.tensor,
    image_strides: Strides,
    weight_strides: GridStrides,
    sum_strides: Strides,
    fill: Fill,
    compensates: tl.constexpr,
) -> None:
    """A thread keeps to one query, and loops over its terms."""
    dtype: tl.constexpr = sum_type(image.dtype.element_ty)
    queries = locate(job.lattice)
    batch, position, live = queries
    offset = point_offset(sum_strides, batch, position)

    step, end = channel_steps(job)
    while step < end:
        totals, excess = zeros(job, job.unroll, dtype), zeros(job, job.unroll, dtype)
        term = tl.full((), 0, terms.dtype)
        while term < terms:
            points = with_term(queries, term)
            weight = tl.load(weights + point_offset(weight_strides, batch, points[1]), live).to(
                dtype
            )
            taps, kept, entry = term_taps(grid, job, levels, points, dtype)
            kept = unspoiled(kept, taps, fill)
            values = gather_step(image, image_strides, job, step, entry, kept, taps, fill, None)
            # A weight of 0 adds nothing, even if the sample is NaN.
            if compensates:
                products = ()
                for tile in tl.static_range(job.unroll):
                    products += (tl.where(weight == 0, 0, values[tile] * weight),)
                totals, excess = add_compensated(totals, excess, products)
            else:
                added = ()
                for tile in tl.static_range(job.unroll):
                    total = tl.fma(values[tile], weight, totals[tile])
                    added += (tl.where(weight == 0, totals[tile], total),)
                totals = added
            term += 1
        store_step(sums, sum_strides, job, step, offset, live, totals)
        step += 1


@triton.jit
def _weigh_backward(
    image: tl.tensor,
    grid_grad: tl.tensor,
    weights_grad: tl.tensor,
    sums: tl.tensor,
    grid: tl.tensor,
    weights: tl.tensor,
    target: tl.tensor,
    peaks: tl.tensor,
    units: tl.tensor,
    job: Job,
    levels: tl.tuple,
    strides: BackwardStrides,
    outside: tl.tensor,
    differentiated: tl.constexpr,
    grid_part: tl.tensor,
    weights_part: tl.tensor,
) -> None:
    """A thread keeps to one term, and loops over the channels.

    Where programs share those out, each group's gradients lie one `part` after the last group's.
    """
    dtype: tl.constexpr = sum_type(sums.dtype.element_ty)
    with_slopes: tl.constexpr = grid_grad is not None
    points = locate(job.lattice)
    batch, position, live = points
    taps, kept, entry = term_taps(grid, job, levels, points, dtype)
    offset = point_offset(strides.sums, batch, position)
    if weights is not None:
        weight = tl.load(weights + point_offset(strides.weights, batch, position), live).to(dtype)
        counts = kept & (weight != 0)
    fixed = None if peaks is None else (peaks, units)
    totals = zeros(job, 1 + job.rank if with_slopes else 1, dtype)

    step, end = channel_steps(job)
    while step < end:
        values = load_step(sums, strides.sums, job, step, offset, live)
        if image is not None:
            for tile in tl.static_range(job.unroll):
                channel, exists = tile_channels(job, step, tile)
                mask = exists & kept
                rates = gather(
                    image, strides.image, job, channel, entry, mask, taps, outside, with_slopes
                )
                added = ()
                for i in tl.static_range(len(totals)):
                    added += (tl.fma(rates[i], values[tile], totals[i]),)
                totals = added
        if target is not None:
            shares = ()
            for tile in tl.static_range(job.unroll):
                shares += (values[tile] * weight,)
            rows = ((taps, counts),)
            scatter_step(target, strides.target, job, step, entry, rows, (shares,), fixed)
        step += 1

    if weights_grad is not None:
        if weights_part is not None:
            weights_grad += tl.program_id(1) * weights_part
        dots = tl.sum(totals[0], 0, keep_dims=True)
        dots = tl.where(kept, dots, 0) if differentiated else dots
        store(weights_grad + point_offset(strides.weights_grad, batch, position), dots, live)
    if with_slopes:
        if grid_part is not None:
            grid_grad += tl.program_id(1) * grid_part
        slopes = ()
        for axis in tl.static_range(job.rank):
            slopes += (tl.where(counts, tl.sum(totals[1 + axis], 0, keep_dims=True) * weight, 0),)
        job.adjoint(grid_grad, strides.grid_grad, grid, job, points, slopes)
