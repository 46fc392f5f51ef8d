"""Routes a call: plain eager tensors go straight to a cached plan, all else through the ops."""

import math
import operator
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import FunctionMeta
from torch.compiler import is_dynamo_compiling

from torch_ext.call.arguments import check_sample, check_tensors
from torch_ext.call.operands import check_unchanged
from torch_ext.call.options import Options, as_tuple, check_options
from torch_ext.call.shapes import MAX_POINT_AXES
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec, describe
from torch_ext.dispatch import composite, plans
from torch_ext.dispatch.autograd import pull_backward
from torch_ext.dispatch.choice import forced
from torch_ext.dispatch.templates import templated
from torch_ext.dispatch.torch_private import (
    are_plain,
    direct_apply,
    guard_like,
    is_plain,
    is_tracing,
    is_wanted,
    is_watched,
)

WORTH_ASKING = 2**20  # elements; the engine may answer with an exception, which takes 100 µs
WAYS_PER_SHAPE = 4  # such as two layouts, each with and without a gradient

Run = Callable[[Tensor, Tensor], Tensor]


class Call(NamedTuple):
    """A call's unchecked options. The first six are those of `check_options`."""

    mode: Any
    padding_mode: Any
    align_corners: Any
    coords: Any = "normalized"
    order: Any = "xy"
    fill: Any = 0.0
    source: str | None = None  # a key of `SOURCES`, which overrides `coords`
    like_torch: bool = False
    supersample: tuple[int, ...] = ()


_FILL = Call._fields.index("fill")


class Route(NamedTuple):
    """What an eager call keeps for its backward pass."""

    spec: Spec
    backend: str | None
    image: tuple[Sequence[int], torch.dtype]
    grid: tuple[Sequence[int], torch.dtype]
    pull: Run


# The latest ways in which each call ran, by its options and shapes. In each, the first function
# tests that new tensors are like those in every other respect, and the second runs the call.
_shortcuts: OrderedDict[Any, tuple[tuple[Callable[..., bool], Run], ...]] = OrderedDict()


def sample(input: Tensor, grid: Tensor, call: tuple[Any, ...], size: Sequence[int] = ()) -> Tensor:
    """Any pull without weights. Every line here counts in a tiny call's time.

    `call` is a `Call` or, which is quicker to make, a plain tuple of its first six fields or more.
    """
    if is_watched(input, grid):
        return sample_by_op(input, grid, Call(*call), size)
    backend = forced.get()
    try:
        key: Any = call, size, input.shape, grid.shape, backend
        ways = _shortcuts.get(key, ())
    except (AttributeError, RuntimeError, TypeError):  # no tensor, or a shape or option of no hash
        key, ways = None, ()
    for fits, run in ways:
        if fits(input, grid):
            return run(input, grid)

    fill = call[_FILL]
    if (findable := _findable(fill)) is not fill:
        return sample(input, grid, Call(*call)._replace(fill=findable), size)
    if key and are_plain(input, grid):
        if input.dtype in composite.HALVES or grid.dtype in composite.HALVES:
            cast_input, cast_grid = composite.autocast(input, grid, Call(*call).like_torch)
            if cast_input is not input or cast_grid is not grid:
                return sample(cast_input, cast_grid, call, size)
        requires_grad = input.requires_grad or grid.requires_grad
        run = _plan((describe(input), describe(grid)), size, call, backend, requires_grad)
        _shortcuts[key] = (guard_like(input, grid), run), *ways[: WAYS_PER_SHAPE - 1]
        if len(_shortcuts) > plans.CACHED_PLANS:
            _shortcuts.popitem(last=False)
        return run(input, grid)
    return sample_by_op(input, grid, Call(*call), size)


def _findable(fill: Any) -> Any:
    """`fill`, or an equal one that a cache finds again: no list, and no NaN but `math.nan`."""
    if isinstance(fill, (list, tuple)):
        each = tuple(map(_findable, fill))
        return fill if type(fill) is tuple and all(map(operator.is_, each, fill)) else each
    return math.nan if isinstance(fill, (float, Real)) and fill != fill else fill


def call_op(name: str, *arguments: Any) -> Tensor:
    if not is_dynamo_compiling() and is_tracing():
        return composite.KERNELS[name](*arguments)  # the tracer would not look inside an op
    return getattr(torch.ops.gridwarp, name).default(*arguments)


def sample_by_op(
    input: Tensor, grid: Tensor, call: Call, size: Sequence[int] = (), weights: Tensor | None = None
) -> Tensor:
    check_tensors(**{"input": input, SOURCES[call.source or "pixel"].name: grid})
    *options, fill, supersample = _options(call)
    if weights is None and not supersample and not isinstance(fill, tuple):
        return call_op("sample", input, grid, size, *options, fill, call.like_torch)
    return call_op("sample_with", input, grid, weights, size, *options, as_tuple(fill), supersample)


def _options(call: Call) -> Options:
    options = check_options(*call[:6])
    return Options(
        *options[:3], call.source or options.coords, options.order, options.fill, call.supersample
    )


@templated
def _plan(
    operands: Sequence[Operand],
    size: Sequence[int],
    fields: tuple[Any, ...],
    backend: str | None,
    requires_grad: bool,
) -> Run:
    """What runs a call on plain tensors."""
    (input, grid), call = operands, Call(*fields)
    spec, points = check_sample(input, grid, size, _options(call), call.like_torch)
    by_channel = len(spec.fills) > 1 and not spec.has_finite_fill
    if by_channel or (requires_grad and spec.is_compound) or len(points) > MAX_POINT_AXES:
        return partial(sample_by_op, call=call, size=size)
    components_first = SOURCES[spec.source].components_first
    last = 0, *range(2, spec.rank + 2), 1
    if components_first:
        shape, strides = (tuple(axes[i] for i in last) for axes in (grid.shape, grid.strides))
        grid = grid._replace(shape=shape, strides=strides)
    pull = plans.plan_pull((input, grid), points, spec, backend)
    route = Route(spec, backend, (input.shape, input.dtype), (grid.shape, grid.dtype), pull)

    def recorded(input: Tensor, grid: Tensor) -> Tensor:
        return _record(input, grid, route) if torch.is_grad_enabled() else route.pull(input, grid)

    run = recorded if requires_grad else pull
    return (lambda input, flow: run(input, flow.permute(*last))) if components_first else run


class _OwnApply(FunctionMeta):
    """torch.compile goes past the `apply` of a Function whose metaclass is exactly torch's."""


class GridSampleFunction(torch.autograd.Function, metaclass=_OwnApply):
    """The autograd Function behind `grid_sample`, `warp` and `affine_sample`.

    `apply(input, grid, mode, padding_mode, align_corners)` samples `input` `(N, C, *spatial)` at
    `grid` `(N, *points, D)` and returns `(N, C, *points)`, as `grid_sample` does.
    """

    @classmethod
    def apply(  # type: ignore[override]
        cls,
        input: Tensor,
        grid: Tensor,
        mode: str = "bilinear",
        padding_mode: str | Sequence[str] = "zeros",
        align_corners: bool | None = None,
    ) -> Tensor:
        return sample(input, grid, Call(mode, padding_mode, align_corners))

    @staticmethod
    def forward(ctx: Any, input: Tensor, grid: Tensor, route: Route) -> Tensor:
        ctx.route = route
        # In torch's order, so that a checkpoint may run one sampler and recompute with the other.
        ctx.save_for_backward(grid, input)
        return route.pull(input, grid)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (grid, image), route = ctx.saved_tensors, ctx.route
        spec, backend = route.spec, route.backend
        check_unchanged("input", image, *route.image)
        check_unchanged(SOURCES[spec.source].name, grid, *route.grid)
        for_image, for_grid, _ = ctx.needs_input_grad
        # Pushing a sample costs about as much as zeroing eight pixels.
        if for_image and for_grid and image.numel() + 8 * grad.numel() > WORTH_ASKING:
            for_image = is_wanted(ctx, 0)
        if torch.is_grad_enabled() or not (are_plain(grad, image) and is_plain(grid)):
            return *pull_backward(image, grad, grid, spec, for_image, for_grid), None
        if for_grid:
            return *plans.slope(image, grad, grid, spec, backend, for_image), None
        return plans.push(grad, grid, image.shape, spec, backend), None, None


_record = direct_apply(GridSampleFunction)
