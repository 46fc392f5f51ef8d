"""From pixels to B-spline coefficients, with one launch per axis.

With z the pole, a coefficient is `√3 Σ z^|j| pixel[i + j]`. A thread makes a short run of them by
the recursions from the left and from the right, each started where its terms are lost in rounding.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda.buffers import allocate
from torch_ext.kernels.cuda.job import Divisor, GridStrides, Lattice
from torch_ext.kernels.cuda.launch import THREADS, Kernel, Pointer, device_function, scalar
from torch_ext.kernels.cuda.offsets import locate, point_offset, quotient
from torch_ext.kernels.cuda.planner import Plan, steps_of
from torch_ext.kernels.reference.prefilter import POLE, reach

RUN = tl.constexpr(8)


class Line(NamedTuple):
    """The filtered axis, continued without end by the padding's symmetry."""

    size: Any
    source_step: Any
    target_step: Any
    period: Divisor
    lead: Any  # the phase of the first pixel that the first run reads
    turn: Any  # a phase past half of this is at the pixel `turn - phase`
    sign: Any  # of the pixels there


def plan(
    spec: Spec, operands: Sequence[Operand], deterministic: bool, like: Plan | None = None
) -> tuple[Launcher, Plan]:
    image, result = operands
    largest = max(image.span, math.prod(result.shape), *(4 * n for n in result.shape))
    passes = Plan(spec, image.device, largest, like)
    kernels = [
        _plan_axis(passes, axis, result if axis else image, result) for axis in range(spec.rank)
    ]

    def launch(image: Tensor, coefficients: Tensor) -> None:
        turns = [coefficients, allocate(result) if spec.rank > 1 else coefficients, coefficients]
        for kernel, target in zip(kernels, turns[-spec.rank :], strict=True):
            kernel(image, target)
            image = target

    return launch, passes


def _plan_axis(passes: Plan, axis: int, source: Operand, target: Operand) -> Kernel:
    dim, dtype, index = axis + 2, target.dtype, passes.index
    size, reads, writes = target.shape[dim], steps_of(source), steps_of(target)
    period, turn, sign = _symmetry(passes.options, axis, size)
    line = Line(
        index(size),
        index(reads[dim]),
        index(writes[dim]),
        passes.divisor(period),
        index(-reach(dtype) % period),
        index(turn),
        scalar(sign, dtype),
    )
    # Threads follow the result's order in memory, with a run in place of a pixel along this axis.
    order = sorted(range(1, len(target.shape)), key=lambda each: -target.strides[each])
    counts = [-(-size // RUN.value) if each == dim else target.shape[each] for each in order]
    lattice, programs = passes.lattice(target.shape[0], counts, THREADS)
    starts = [0] * len(reads)
    starts[dim], reads[dim], writes[dim] = RUN.value, 0, 0
    strides = (passes.plain_strides([x[i] for i in (0, *order)]) for x in (starts, reads, writes))
    constants = scalar(POLE, dtype), scalar(math.sqrt(3), dtype), reach(dtype)
    pointers = [Pointer(dtype)] * 2
    return passes.kernel(_prefilter, (programs, 1), pointers, lattice, line, *strides, *constants)


def _symmetry(spec: Spec, axis: int, size: int) -> tuple[int, int, int]:
    """A `Line`'s period, turn and sign."""
    if spec.padding[axis] == "circular":
        return size, 2 * size, 1
    if spec.padding[axis] == "constant":  # odd about the first pixel outside
        return 2 * size + 2, 2 * size, -1
    centred = spec.padding[axis] == "reflection" and spec.align_corners
    period = max(2 * (size - centred), 1)
    return period, period - (not centred), 1


@device_function
def _read(source: tl.tensor, line: Line, phase: tl.tensor, live: tl.tensor) -> tl.tuple:
    """The line's value at `phase`, and the next phase."""
    pixel = tl.minimum(phase, line.turn - phase)
    value = tl.load(source + pixel * line.source_step, live & (pixel >= 0) & (pixel < line.size), 0)
    following = phase + 1
    following = tl.where(following == line.period.value, 0, following)
    return tl.where(pixel < phase, value * line.sign, value), following


@triton.jit
def _prefilter(
    source: tl.tensor,
    target: tl.tensor,
    lattice: Lattice,
    line: Line,
    starts: GridStrides,
    source_strides: GridStrides,
    target_strides: GridStrides,
    pole: tl.tensor,
    gain: tl.tensor,
    margin: tl.constexpr,
) -> None:
    batch, position, live = locate(lattice)
    source += point_offset(source_strides, batch, position)
    target += point_offset(target_strides, batch, position)
    first = point_offset(starts, batch, position)
    phase = first + line.lead
    phase -= quotient(phase, line.period) * line.period.value

    left = tl.full(phase.shape, 0, pole.dtype)
    right, power = left, tl.full((), 1, pole.dtype)
    for _ in range(margin):
        before, phase = _read(source, line, phase, live)
        left = tl.fma(left, pole, before)
    pixels, lefts = (), ()
    for _ in tl.static_range(RUN):
        pixel, phase = _read(source, line, phase, live)
        left = tl.fma(left, pole, pixel)
        pixels += (pixel,)
        lefts += (left,)
    for _step in range(margin):
        after, phase = _read(source, line, phase, live)
        right = tl.fma(after, power, right)
        power *= pole
    for i in tl.static_range(RUN - 1, -1, -1):
        place = first + i
        coefficient = tl.fma(right, pole, lefts[i]) * gain
        tl.store(target + place * line.target_step, coefficient, live & (place < line.size))
        right = tl.fma(right, pole, pixels[i])
