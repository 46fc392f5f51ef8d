"""Scatter: the adjoint of pull, by atomic addition."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda import fixed_point
from torch_ext.kernels.cuda.atomics import commit, encode, hand_down
from torch_ext.kernels.cuda.buffers import allocate
from torch_ext.kernels.cuda.job import Job, Strides
from torch_ext.kernels.cuda.launch import Kernel, Number, Pointer, device_function
from torch_ext.kernels.cuda.offsets import (
    channel_steps,
    image_offsets,
    locate_rows,
    point_offset,
    sample_pointers,
    tile_channels,
)
from torch_ext.kernels.cuda.planner import Planner
from torch_ext.kernels.cuda.repack import plan_copy
from torch_ext.kernels.cuda.rounding import store
from torch_ext.kernels.cuda.taps import plane_taps, sample_taps, sum_type
from torch_ext.kernels.cuda.tiling import tap_count
from torch_ext.kernels.reference.pull import sum_dtype


def plan(
    spec: Spec, operands: Sequence[Operand], deterministic: bool, like: Planner | None = None
) -> tuple[Launcher, Planner]:
    samples, grid, image = operands
    planner = Planner(spec, [image], [grid], samples, first_dtype(image, deterministic), like)
    scatter = Scatter(planner, image, deterministic, partial(plan_pass, planner))
    kernel = plan_pass(planner, scatter.target)

    def launch(samples: Tensor, grid: Tensor, image: Tensor) -> None:
        target = scatter.begin(grid, image)
        kernel(samples, grid, target)
        scatter.finish((samples, grid), target, image)

    return launch, planner


def plan_pass(planner: Planner, target: Operand, units: Number | None = None) -> Kernel:
    """`launch(samples, grid, target)`. With `units`, it adds integers and takes the peaks too."""
    job, programs = planner.job(split_channels=True)
    pointers = [planner.pointer(planner.samples), Pointer(planner.grid.dtype)]
    pointers.append(planner.pointer(target))
    arguments = (units, job, planner.sample_strides(), planner.image_strides(target))
    if units is None:
        return planner.kernel(_push, programs, pointers, None, *arguments)
    peaks = planner.pointer(target._replace(dtype=torch.int32))
    return planner.kernel(_push, programs, [*pointers, peaks], *arguments)


def first_dtype(image: Operand, deterministic: bool) -> torch.dtype:
    """The type that a scatter's first pass writes: peaks, or the sums themselves."""
    return torch.int32 if deterministic else sum_dtype(image.dtype)


class Scatter:
    """The steps around a scatter's first pass, which is `_push` or a part of a backward kernel.

    `plan_units(target, units)` plans the second pass of a deterministic scatter.
    """

    def __init__(
        self,
        planner: Planner,
        image: Operand,
        deterministic: bool,
        plan_units: Callable[..., Kernel],
    ) -> None:
        self.layout = planner.tile.layout(image)
        self.target = self.layout._replace(dtype=first_dtype(image, deterministic))
        self._in_place = self.target == image
        sums = self.layout if deterministic else self.target
        self._unpack = None if self.layout is image else plan_copy(planner, sums, image)
        self._deterministic = deterministic
        self._clear = self._round = None
        if planner.sparse and self.layout is image:
            self._clear, self._round = (_plan_visit(planner, self.target, x) for x in (None, image))
        if deterministic:
            batch, _, *points = planner.samples.shape
            terms = batch // image.shape[0] * math.prod(points) * tap_count(planner.spec)
            units = fixed_point.resolution(terms, image.dtype)
            self._add_units = plan_units(self.layout._replace(dtype=torch.int64), units)
            self._to_float = fixed_point.plan_to_float(planner, image, units)

    def begin(self, grid: Tensor, image: Tensor) -> Tensor:
        """The `target` of the first pass, which is zero wherever a tap lands."""
        target = image if self._in_place else allocate(self.target)
        if self._clear is None:
            return target.zero_()
        self._clear(grid, target, None)
        return target

    def finish(self, inputs: Sequence[Tensor | None], target: Tensor, image: Tensor) -> None:
        """`inputs` are the second pass's tensors, up to its target."""
        if self._deterministic:
            count = image.numel() * fixed_point.limbs(image.dtype)
            sums = allocate(Operand((count,), (1,), torch.int64, image.device)).zero_()
            self._add_units(*inputs, sums, target)
            result = allocate(self.layout) if self._unpack else image
            self._to_float(sums, target, result)
            target = result
        if self._round:
            self._round(inputs[-1], target, image.zero_())
        elif self._unpack:
            self._unpack(target, image)
        elif target is not image:
            image.copy_(target)


def _plan_visit(planner: Planner, sums: Operand, image: Operand | None) -> Kernel:
    """`launch(grid, sums, image)` rounds the sums under the taps into the image, or zeroes them."""
    job, programs = planner.job(split_channels=True)
    pointers = [
        Pointer(planner.grid.dtype),
        planner.pointer(sums),
        image and planner.pointer(image),
    ]
    return planner.kernel(_visit, programs, pointers, job, planner.image_strides(sums))


@device_function
def load_step(
    samples: tl.tensor,
    strides: Strides,
    job: Job,
    step: tl.tensor,
    offset: tl.tensor,
    live: tl.tensor,
) -> tl.tuple:
    """The samples of each tile of a step, in the type of sums."""
    values = ()
    for tile in tl.static_range(job.unroll):
        channel, exists = tile_channels(job, step, tile)
        pointers = sample_pointers(samples, strides, job, channel, offset)
        loaded = tl.load(pointers, exists & live, other=0)
        values += (loaded.to(sum_type(loaded.dtype)),)
    return values


@device_function
def scatter_step(
    target: tl.tensor,
    strides: Strides,
    job: Job,
    step: tl.tensor,
    batch: tl.tensor,
    rows: tl.tuple,
    values: tl.tuple,
    fixed: tl.tuple,
) -> None:
    """Spreads a step's samples over their taps. `atomics` says what that does to `target`.

    For each of a thread's rows, `rows` has what `sample_taps` gives and `values` the samples.
    """
    in_pairs: tl.constexpr = len(rows[0][0][0]) == 2 and job.tile_channels == 1
    merges: tl.constexpr = in_pairs or len(rows) > 1
    for tile in tl.static_range(job.unroll):
        channel, exists = tile_channels(job, step, tile)
        start, offset = image_offsets(rows[0][0], strides, channel, batch)
        for plane in range(job.planes):
            waiting = ()  # the updates of the row above
            for row in tl.static_range(len(rows)):
                taps = plane_taps(rows[row][0], plane) if job.planes > 1 else rows[row][0]
                point = offset, exists & rows[row][1], values[row][tile]
                updates = _spread(target, start, point, taps, strides.axes, fixed, not merges)
                if row > 0:
                    above, updates = hand_down(target, waiting, updates)
                    commit(target, start, above, in_pairs)
                waiting = updates
            if merges:
                commit(target, start, waiting, in_pairs)


@device_function
def _spread(
    target: tl.tensor,
    start: tl.tensor,
    point: tl.tuple,
    taps: tl.tuple,
    strides: tl.tuple,
    fixed: tl.tuple,
    commits: tl.constexpr,
    axis: tl.constexpr = 0,
) -> tl.tuple:
    """The updates over `axis` and later axes, from the offset, mask and share that `point` has.

    If it `commits` each one at once, many taps take fewer registers.
    """
    offset, mask, shares = point
    updates = ()
    for k in tl.static_range(len(taps[axis])):
        pixel, inside, weight, _ = taps[axis][k]
        here, inside, share = offset + pixel * strides[axis], mask & inside, shares * weight
        if axis + 1 < len(taps):
            tap = here, inside, share
            updates += _spread(target, start, tap, taps, strides, fixed, commits, axis + 1)
        else:
            update = here, inside, encode(target, start + here, share, inside, fixed)
            if commits:
                commit(target, start, (update,), False)
            updates += (update,)
    return updates


@device_function
def prepare_rows(
    grid: tl.tensor, job: Job, points: tl.tuple, strides: Strides, dtype: tl.constexpr
) -> tl.tuple:
    """For each row of `locate_rows`: what `sample_taps` gives, and where its samples are."""
    rows, offsets = (), ()
    for row in tl.static_range(len(points)):
        rows += (sample_taps(grid, job, points[row], dtype),)
        offsets += (point_offset(strides, points[row][0], points[row][1]),)
    return rows, offsets


@triton.jit
def _push(
    samples: tl.tensor,
    grid: tl.tensor,
    target: tl.tensor,
    peaks: tl.tensor,
    units: tl.tensor,
    job: Job,
    sample_strides: Strides,
    target_strides: Strides,
) -> None:
    dtype: tl.constexpr = sum_type(samples.dtype.element_ty)
    points = locate_rows(job.lattice)
    rows, offsets = prepare_rows(grid, job, points, sample_strides, dtype)
    fixed = None if peaks is None else (peaks, units)

    step, end = channel_steps(job)
    while step < end:
        values = ()
        for row in tl.static_range(len(rows)):
            values += (load_step(samples, sample_strides, job, step, offsets[row], points[row][2]),)
        scatter_step(target, target_strides, job, step, points[0][0], rows, values, fixed)
        step += 1


@triton.jit
def _visit(grid: tl.tensor, sums: tl.tensor, image: tl.tensor, job: Job, strides: Strides) -> None:
    """Points that share a pixel all store the same number there."""
    points = locate_rows(job.lattice)
    for row in tl.static_range(len(points)):
        taps, kept = sample_taps(grid, job, points[row], tl.float32)
        step, end = channel_steps(job)
        while step < end:
            for tile in tl.static_range(job.unroll):
                channel, exists = tile_channels(job, step, tile)
                start, offset = image_offsets(taps, strides, channel, points[row][0])
                for plane in range(job.planes):
                    some = plane_taps(taps, plane) if job.planes > 1 else taps
                    point = offset, exists & kept, tl.full((), 0, tl.float32)
                    places = _spread(sums, start, point, some, strides.axes, None, False)
                    for k in tl.static_range(len(places)):
                        here, mask = start + places[k][0], places[k][1]
                        if image is None:
                            tl.store(sums + here, 0, mask)
                        else:
                            store(image + here, tl.load(sums + here, mask), mask)
            step += 1
