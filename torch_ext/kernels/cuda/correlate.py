"""The correlation lookup: dot products with whole pixels, and then a blend of those scalars.

All the offsets of a window share their centre's fraction, so `2r + 2` whole pixels per axis serve
its `2r + 1` samples. The weighted family does the work on those, in "nearest". Their scalars pass
through a scratch tensor of about the result's size.
"""

import math
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torch_ext.call.shapes import dense
from torch_ext.call.spec import Operand, widened
from torch_ext.call.weighted import Window
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda import weigh
from torch_ext.kernels.cuda.buffers import allocate, permuted, repeated
from torch_ext.kernels.cuda.gather import sum_taps
from torch_ext.kernels.cuda.job import GridStrides, Lattice
from torch_ext.kernels.cuda.launch import THREADS, Kernel, Pointer, device_function
from torch_ext.kernels.cuda.offsets import locate, point_offset, unravel
from torch_ext.kernels.cuda.planner import Planner, steps_of
from torch_ext.kernels.cuda.repack import plan_repack
from torch_ext.kernels.cuda.rounding import store
from torch_ext.kernels.cuda.sources import window as whole_pixels
from torch_ext.kernels.cuda.taps import sum_type
from torch_ext.kernels.cuda.terms import TermPlanner

QUERIES_FIRST = (0, 2, 1)


class WindowPlanner(TermPlanner):
    """Its terms are the whole pixels. `scalars` has one number for each: `(N, terms, Q)`."""

    def __init__(
        self, window: Window, operands: Sequence[Any], others: Sequence[Any], *rest: Any
    ) -> None:
        queries, image, centres = operands
        block = [length + 1 for length in window.shape]
        (batch, _, count), terms = queries.shape, math.prod(block)
        self.scalars = dense(queries._replace(dtype=widened(queries.dtype)), (batch, terms, count))
        spec, grid = window.spec._replace(mode="nearest"), repeated(centres, 2, terms)
        super().__init__(spec, image, queries, grid, [self.scalars, *others], *rest)
        self.options, self.source, self.block = window, whole_pixels, block

    def plan_blend(self, source: Operand, target: Operand, *, adjoint: bool) -> Kernel:
        """`launch(source, centres, target)`: from whole pixels to offsets, or back."""
        window = self.options.shape
        shapes = (window, self.block) if adjoint else (self.block, window)
        batch, _, queries = target.shape
        lattice, programs = self.lattice(batch, (*shapes[1], queries), THREADS)
        pointers = [Pointer(each.dtype) for each in (source, self.grid, target)]
        strides = map(self._unflattened, (source, target), shapes)
        centres = self.grid_strides(self.grid)
        return self.kernel(_blend, (programs, 1), pointers, lattice, centres, *strides, adjoint)

    def plan_centre_slopes(self, grad: Operand, centres_grad: Operand) -> Kernel:
        """`launch(dots, centres, grad, centres_grad)`."""
        batch, offsets, queries = grad.shape
        lattice, programs = self.lattice(batch, (queries,), THREADS)
        return self.kernel(
            _centre_slopes,
            (programs, 1),
            [Pointer(each.dtype) for each in (self.scalars, self.grid, grad, centres_grad)],
            lattice,
            tuple(map(self.divisor, self.options.shape)),
            self.index(offsets),
            self._unflattened(self.scalars, self.block),
            self.grid_strides(self.grid),
            self.plain_strides(steps_of(grad)),
            self.grid_strides(centres_grad),
        )

    def _unflattened(self, operand: Operand, shape: Sequence[int]) -> GridStrides:
        batch, step, query = steps_of(operand)
        steps = [step * math.prod(shape[axis + 1 :]) * (n > 1) for axis, n in enumerate(shape)]
        return self.plain_strides([batch, *steps, query])


def plan(
    window: Window, operands: Sequence[Any], deterministic: bool, like: Planner | None = None
) -> tuple[Launcher, Planner]:
    queries, image, _, result = operands
    planner = WindowPlanner(window, operands[:3], [result], like)
    scalars = planner.scalars
    dot = weigh.backward(
        planner, image, queries, None, None, None, permuted(scalars, QUERIES_FIRST)
    )
    blend = planner.plan_blend(scalars, result, adjoint=False)

    def launch(queries: Tensor, image: Tensor, centres: Tensor, result: Tensor) -> None:
        dots = allocate(scalars)
        dot(image, queries, centres, None, None, None, dots)
        blend(dots, centres, result)

    return launch, planner


def plan_backward(
    window: Window, operands: Sequence[Any], deterministic: bool, like: Planner | None = None
) -> tuple[Launcher, Planner]:
    queries, image, _, grad, queries_grad, image_grad, centres_grad = operands
    others = [grad, queries_grad, centres_grad]
    planner = WindowPlanner(window, operands[:3], others, like, image_grad, deterministic)
    scalars, by_query = planner.scalars, permuted(planner.scalars, QUERIES_FIRST)
    # The copy is made here, so that the two kernels share it.
    layout, repack = plan_repack(planner, image) if queries_grad or centres_grad else (image, None)

    unblend = (queries_grad or image_grad) and planner.plan_blend(grad, scalars, adjoint=True)
    to_queries = queries_grad and weigh.forward(planner, layout, by_query, queries_grad)
    to_image_and_dots = (image_grad or centres_grad) and weigh.backward(
        planner,
        layout,
        queries,
        by_query if unblend else None,
        image_grad,
        None,
        centres_grad and by_query,
    )
    to_centres = centres_grad and planner.plan_centre_slopes(grad, centres_grad)

    def launch(queries: Tensor, image: Tensor, centres: Tensor, grad: Tensor, *grads: Any) -> None:
        image = repack(image) if repack else image
        weights, dots = unblend and allocate(scalars), to_centres and allocate(scalars)
        if unblend:
            unblend(grad, centres, weights)
        if to_queries:
            to_queries(image, centres, weights, grads[0])
        if to_image_and_dots:
            to_image_and_dots(image, queries, centres, weights, grads[1], None, dots)
        if to_centres:
            to_centres(dots, centres, grad, grads[2])

    return launch, planner


@device_function
def _fractions(
    centres: tl.tensor, strides: GridStrides, queries: tl.tuple, dtype: tl.constexpr
) -> tl.tuple:
    """Per axis, how far each centre lies past its cell."""
    batch, position, live = queries
    fractions = ()
    for axis in tl.static_range(len(strides.components)):
        x = tl.load(
            centres + strides.components[axis] + point_offset(strides, batch, position), live
        )
        x = x if x.dtype == tl.float64 else x.to(dtype)
        fractions += (tl.where(tl.abs(x) < math.inf, x - tl.floor(x), 0).to(dtype),)
    return fractions


@device_function
def _linear_taps(first: tl.tensor, t: tl.tensor, live: tl.tensor) -> tl.tuple:
    one = tl.full(t.shape, 1, t.dtype)
    return (first, live, one - t, -one), (first + 1, live, t, one)


@triton.jit
def _blend(
    source: tl.tensor,
    centres: tl.tensor,
    target: tl.tensor,
    lattice: Lattice,
    centre_strides: GridStrides,
    source_strides: GridStrides,
    target_strides: GridStrides,
    adjoint: tl.constexpr,
) -> None:
    batch, position, live = locate(lattice)
    rank: tl.constexpr = len(position) - 1
    queries = batch, (position[rank],), live
    fractions = _fractions(centres, centre_strides, queries, sum_type(source.dtype.element_ty))
    taps = ()
    for axis in tl.static_range(rank):
        place, t = position[axis], fractions[axis]
        if adjoint:  # nothing reads these taps' slopes
            last = lattice.axes[axis].value - 1
            taps += (((place - 1, place > 0, t, t), (place, place < last, 1 - t, t)),)
        else:
            taps += (_linear_taps(place, t, live),)
    offset = batch * source_strides.batch + position[rank] * source_strides.axes[rank]
    blended = sum_taps(source, offset, live, taps, source_strides.axes, None, False)[0]
    store(target + point_offset(target_strides, batch, position), blended, live)


@triton.jit
def _centre_slopes(
    dots: tl.tensor,
    centres: tl.tensor,
    grad: tl.tensor,
    centres_grad: tl.tensor,
    lattice: Lattice,
    window: tl.tuple,
    offsets: tl.tensor,
    dot_strides: GridStrides,
    centre_strides: GridStrides,
    grad_strides: GridStrides,
    result_strides: GridStrides,
) -> None:
    dtype: tl.constexpr = dots.dtype.element_ty
    queries = locate(lattice)
    batch, position, live = queries
    fractions = _fractions(centres, centre_strides, queries, dtype)
    start = batch * dot_strides.batch + position[0] * dot_strides.axes[len(window)]
    totals = ()
    for _ in tl.static_range(len(window)):
        totals += (tl.full(live.shape, 0, dtype),)

    k = tl.full((), 0, offsets.dtype)
    while k < offsets:
        places, taps = unravel(k, window), ()
        for axis in tl.static_range(len(window)):
            taps += (_linear_taps(places[axis], fractions[axis], live),)
        rates = sum_taps(dots, start, live, taps, dot_strides.axes, None, True)
        weight = tl.load(grad + point_offset(grad_strides, batch, (k, position[0])), live).to(dtype)
        added = ()
        for axis in tl.static_range(len(window)):
            added += (totals[axis] + tl.where(weight == 0, 0, rates[1 + axis] * weight),)
        totals = added
        k += 1
    offset = point_offset(result_strides, batch, position)
    for axis in tl.static_range(len(window)):
        store(centres_grad + result_strides.components[axis] + offset, totals[axis], live)
