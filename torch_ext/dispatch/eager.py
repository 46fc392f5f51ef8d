"""Routes a call: plain eager tensors go straight to a cached plan, all else through the ops."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import FunctionMeta
from torch.compiler import is_dynamo_compiling

from torch_ext.call.arguments import check_sample, check_tensors
from torch_ext.call.options import Options, check_options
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
    is_tracing,
    is_watched,
)


class Request(NamedTuple):
    """The fields of a call's plain tuple of unchecked options."""

    mode: Any
    padding_mode: Any
    align_corners: Any
    coords: Any
    order: Any
    fill: Any
    source: str | None  # "flow" or "affine", which override `coords`
    size: Sequence[int]
    contiguous: bool


class Plan(NamedTuple):
    spec: Spec
    backend: str | None
    pull: Callable[[Tensor, Tensor], Tensor]


# Per call and pair of shapes: a guard on all else about the last tensors, and what ran them.
_shortcuts: dict[Any, tuple[Callable[..., bool], Callable[[Tensor, Tensor], Tensor]]] = {}


def sample(input: Tensor, grid: Tensor, request: tuple[Any, ...]) -> Tensor:
    """`grid_sample`, `warp` or `affine_sample`. Every line here counts in a tiny call's time."""
    if is_watched(input, grid):
        return _sample_by_op(input, grid, Request(*request))
    try:
        key: Any = request, input.shape, grid.shape, forced.get()
        shortcut = _shortcuts.get(key)
    except (AttributeError, RuntimeError, TypeError):  # no tensor, or a shape or option of no hash
        key = shortcut = None
    if shortcut and shortcut[0](input, grid):
        return shortcut[1](input, grid)

    if key and are_plain(input, grid):
        if (cast := composite.autocast(input, grid)) is not input:
            return sample(cast, grid, request)
        if plan := _plan(describe(input), describe(grid), request, forced.get()):
            run = _runner(plan, input.requires_grad or grid.requires_grad)
            if len(_shortcuts) >= plans.CACHED_PLANS:
                _shortcuts.clear()
            _shortcuts[key] = guard_like(input, grid), run
            return run(input, grid)
    return _sample_by_op(input, grid, Request(*request))


def _runner(plan: Plan, requires_grad: bool) -> Callable[[Tensor, Tensor], Tensor]:
    def recorded(input: Tensor, grid: Tensor) -> Tensor:
        return _record(input, grid, plan) if torch.is_grad_enabled() else plan.pull(input, grid)

    run = recorded if requires_grad else plan.pull
    if SOURCES[plan.spec.source].components_first:
        return lambda input, flow: run(input, flow.movedim(1, -1))
    return run


def call_op(name: str, *arguments: Any) -> Tensor:
    if not is_dynamo_compiling() and is_tracing():
        return getattr(composite, name)(*arguments)  # the tracer would not look inside an op
    return getattr(torch.ops.gridwarp, name).default(*arguments)


def _sample_by_op(input: Tensor, grid: Tensor, request: Request) -> Tensor:
    check_tensors(**{"input": input, SOURCES[request.source or "pixel"].name: grid})
    return call_op("sample", input, grid, request.size, *_options(request), request.contiguous)


def _options(request: Request) -> Options:
    options = check_options(*request[:6])
    return Options(*options[:3], request.source or options.coords, options.order, options.fill)


@lru_cache(plans.CACHED_PLANS)
def _plan(input: Any, grid: Any, fields: tuple[Any, ...], backend: str | None) -> Plan | None:
    request, input, grid = Request(*fields), Operand(*input), Operand(*grid)
    spec, points = check_sample(input, grid, request.size, _options(request), request.contiguous)
    if len(points) > MAX_POINT_AXES:
        return None
    if SOURCES[spec.source].components_first:
        shape, strides = ((axes[0], *axes[2:], axes[1]) for axes in (grid.shape, grid.strides))
        grid = grid._replace(shape=shape, strides=strides)
    return Plan(spec, backend, plans.plan_pull(input, grid, points, spec, backend))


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
        options = mode, padding_mode, align_corners, "normalized", "xy", 0.0
        return sample(input, grid, (*options, None, (), False))

    @staticmethod
    def forward(ctx: Any, input: Tensor, grid: Tensor, plan: Plan) -> Tensor:
        ctx.plan = plan
        ctx.save_for_backward(input, grid)
        return plan.pull(input, grid)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (image, grid), (spec, backend, _) = ctx.saved_tensors, ctx.plan
        for_image, for_grid, _ = ctx.needs_input_grad
        if torch.is_grad_enabled() or not are_plain(grad, image):
            return *pull_backward(image, grad, grid, spec, for_image, for_grid), None
        if for_grid:
            return *plans.slope(image, grad, grid, spec, backend, for_image), None
        return plans.push(grad, grid, image.shape, spec, backend), None, None


_record = direct_apply(GridSampleFunction)
