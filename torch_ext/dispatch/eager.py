"""Routes a call: plain eager tensors go straight to a cached plan, all else through the ops."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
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
from torch_ext.dispatch.torch_private import (
    are_plain,
    direct_apply,
    guard_like,
    is_plain,
    is_tracing,
    is_wanted,
    is_watched,
)

WORTH_ASKING = 2**14  # asking the engine costs more than a smaller image's gradient

Run = Callable[[Tensor, Tensor], Tensor]


class Call(NamedTuple):
    """A call's unchecked options. The first six are those of `check_options`."""

    mode: Any
    padding_mode: Any
    align_corners: Any
    coords: Any
    order: Any
    fill: Any
    source: str | None = None  # a key of `SOURCES`, which overrides `coords`
    size: Sequence[int] = ()
    like_torch: bool = False
    supersample: tuple[int, ...] = ()


class Route(NamedTuple):
    """What an eager call keeps for its backward pass."""

    spec: Spec
    backend: str | None
    image: Operand
    grid: Operand
    pull: Run


# The latest way in which each call ran, by its options and shapes. The first function tests that
# new tensors are like the last ones in every other respect, and the second runs the call.
_shortcuts: dict[Any, tuple[Callable[..., bool], Run]] = {}


def sample(
    input: Tensor,
    grid: Tensor,
    mode: Any,
    padding_mode: Any,
    align_corners: Any,
    coords: Any = "normalized",
    order: Any = "xy",
    fill: Any = 0.0,
    source: str | None = None,
    size: Sequence[int] = (),
    like_torch: bool = False,
    supersample: tuple[int, ...] = (),
) -> Tensor:
    """Any pull without weights. Every line here counts in a tiny call's time."""
    fields = (
        mode,
        padding_mode,
        align_corners,
        coords,
        order,
        fill,
        source,
        size,
        like_torch,
        supersample,
    )
    if is_watched(input, grid):
        return sample_by_op(input, grid, Call(*fields))
    try:
        key: Any = fields, input.shape, grid.shape, forced.get()
        shortcut = _shortcuts.get(key)
    except (AttributeError, RuntimeError, TypeError):  # no tensor, or a shape or option of no hash
        key = shortcut = None
    if shortcut and shortcut[0](input, grid):
        return shortcut[1](input, grid)

    call = Call(*fields)
    if (findable := _findable(fill)) is not fill:
        return sample(input, grid, *call._replace(fill=findable))
    if key and are_plain(input, grid):
        cast_input, cast_grid = composite.autocast(input, grid, like_torch)
        if cast_input is not input or cast_grid is not grid:
            return sample(cast_input, cast_grid, *call)
        route = _route(describe(input), describe(grid), call, forced.get())
        requires_grad = input.requires_grad or grid.requires_grad
        if route and not (requires_grad and route.spec.is_compound):
            run = _runner(route, requires_grad)
            if len(_shortcuts) >= plans.CACHED_PLANS:
                _shortcuts.clear()
            _shortcuts[key] = guard_like(input, grid), run
            return run(input, grid)
    return sample_by_op(input, grid, call)


def _findable(fill: Any) -> Any:
    """`fill`, or an equal one that a cache finds again: no list, and no NaN but `math.nan`."""
    if isinstance(fill, list | tuple):
        each = tuple(map(_findable, fill))
        return fill if type(fill) is tuple and all(map(operator.is_, each, fill)) else each
    return math.nan if isinstance(fill, Real) and fill != fill else fill


def _runner(route: Route, requires_grad: bool) -> Run:
    def recorded(input: Tensor, grid: Tensor) -> Tensor:
        return _record(input, grid, route) if torch.is_grad_enabled() else route.pull(input, grid)

    run = recorded if requires_grad else route.pull
    if SOURCES[route.spec.source].components_first:
        return lambda input, flow: run(input, flow.movedim(1, -1))
    return run


def call_op(name: str, *arguments: Any) -> Tensor:
    if not is_dynamo_compiling() and is_tracing():
        return composite.KERNELS[name](*arguments)  # the tracer would not look inside an op
    return getattr(torch.ops.gridwarp, name).default(*arguments)


def sample_by_op(input: Tensor, grid: Tensor, call: Call, weights: Tensor | None = None) -> Tensor:
    check_tensors(**{"input": input, SOURCES[call.source or "pixel"].name: grid})
    *options, fill, supersample = _options(call)
    if weights is None and not supersample and not isinstance(fill, tuple):
        return call_op("sample", input, grid, call.size, *options, fill, call.like_torch)
    return call_op(
        "sample_with", input, grid, weights, call.size, *options, as_tuple(fill), supersample
    )


def _options(call: Call) -> Options:
    options = check_options(*call[:6])
    return Options(
        *options[:3], call.source or options.coords, options.order, options.fill, call.supersample
    )


_known_options = lru_cache(plans.CACHED_PLANS)(_options)


@lru_cache(plans.CACHED_PLANS)
def _route(input: Any, grid: Any, call: Call, backend: str | None) -> Route | None:
    input, grid = Operand(*input), Operand(*grid)
    spec, points = check_sample(input, grid, call.size, _known_options(call), call.like_torch)
    if len(points) > MAX_POINT_AXES or (len(spec.fills) > 1 and not spec.has_finite_fill):
        return None
    if SOURCES[spec.source].components_first:
        shape, strides = ((axes[0], *axes[2:], axes[1]) for axes in (grid.shape, grid.strides))
        grid = grid._replace(shape=shape, strides=strides)
    return Route(spec, backend, input, grid, plans.plan_pull(input, grid, points, spec, backend))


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
        return sample(input, grid, mode, padding_mode, align_corners)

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
        check_unchanged("input", image, route.image.shape, route.image.dtype)
        check_unchanged(SOURCES[spec.source].name, grid, route.grid.shape, route.grid.dtype)
        for_image, for_grid, _ = ctx.needs_input_grad
        if for_image and for_grid and image.numel() > WORTH_ASKING:
            for_image = is_wanted(ctx, 0)
        if torch.is_grad_enabled() or not (are_plain(grad, image) and is_plain(grid)):
            return *pull_backward(image, grad, grid, spec, for_image, for_grid), None
        if for_grid:
            return *plans.slope(image, grad, grid, spec, backend, for_image), None
        return plans.push(grad, grid, image.shape, spec, backend), None, None


_record = direct_apply(GridSampleFunction)
