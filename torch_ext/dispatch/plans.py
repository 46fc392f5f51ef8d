"""The kernel family on real tensors, without autograd: plans a call, allocates and launches.

Every launch passes through here. A plan checks its operands once and their storage at each call,
and settles the cases that need no kernel, so that every backend agrees on them.
`backend` is a name from `use_backend`, or None.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.operands import (
    Footprint,
    check_countable,
    check_operands,
    check_storage,
    footprint,
    pull_result,
    push_result,
)
from torch_ext.call.shapes import grid_grad_of, image_of
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec, describe, widened
from torch_ext.dispatch.choice import backend_for
from torch_ext.dispatch.templates import templated
from torch_ext.dispatch.torch_private import empty_strided_cpu
from torch_ext.kernels.backend import Backend, Launcher
from torch_ext.kernels.fallback.like_torch import like_torch

CACHED_PLANS = 1024


def pull(
    image: Tensor, grid: Tensor, points: Sequence[int], spec: Spec, backend: str | None
) -> Tensor:
    """Gathers samples `(N, C, *points)`."""
    operands = describe(image), describe(grid)
    return _plan_pull(operands, tuple(points), spec, backend)(image, grid)


def push(
    samples: Tensor, grid: Tensor, shape: Sequence[int], spec: Spec, backend: str | None
) -> Tensor:
    """Scatters into an image of `shape`."""
    operands = describe(samples), describe(grid)
    return _plan_push(operands, tuple(shape), spec, backend)(samples, grid)


def slope(
    image: Tensor, samples: Tensor, grid: Tensor, spec: Spec, backend: str | None, with_push: bool
) -> tuple[Tensor | None, Tensor]:
    """The gradients of `(pull(image, grid) * samples).sum()`: the image's if asked, the grid's."""
    operands = describe(image), describe(samples), describe(grid)
    return _plan_slope(operands, (), spec, backend, with_push)(image, samples, grid)


def allocator(result: Operand) -> Callable[[], Tensor]:
    shape, strides, dtype, device = result
    if device.type == "cpu" and empty_strided_cpu:  # the public one takes three times as long
        return partial(empty_strided_cpu, shape, strides, dtype)
    return partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)


def cached(plan: Callable[..., Any]) -> Any:
    """For a plan function: known shapes come from a cache, and new ones from a template."""
    return lru_cache(CACHED_PLANS)(templated(plan))


def plan_pull(
    operands: Sequence[Operand], points: Sequence[int], spec: Spec, backend: str | None
) -> Callable[[Tensor, Tensor], Tensor]:
    image, grid = operands
    samples = pull_result(spec, image, grid, points)
    check_countable(samples)
    if spec.vanishes or 0 in samples.shape:
        return _zeros(samples)
    launch = _backend(spec, image, grid, backend).plan_pull(spec, image, grid, samples)
    return _into_new(samples, launch, footprint("input", image), _grid_footprint(spec, grid))


_plan_pull = cached(plan_pull)


@cached
def _plan_push(
    operands: Sequence[Operand], shape: Sequence[int], spec: Spec, backend: str | None
) -> Callable[[Tensor, Tensor], Tensor]:
    samples, grid = operands
    image = push_result(spec, samples, grid, shape)
    check_countable(image)
    if spec.vanishes or 0 in samples.shape:
        return _zeros(image)
    if not samples.dtype.is_floating_point:
        backend = "reference"  # counting labels is too rare to earn a fast kernel
    launch = _backend(spec, image, grid, backend).plan_push(spec, samples, grid, image)
    return _into_new(image, launch, footprint("values", samples), _grid_footprint(spec, grid))


@cached
def _plan_slope(
    operands: Sequence[Operand], _: Sequence[int], spec: Spec, backend: str | None, with_push: bool
) -> Callable[[Tensor, Tensor, Tensor], tuple[Tensor | None, Tensor]]:
    image, samples, grid = operands
    check_operands(spec, image, samples, grid, "input")
    grid_needs = _grid_footprint(spec, grid)
    needs = footprint("input", image), footprint("the gradient", samples), grid_needs
    image_grad, grid_grad = image_of(spec, image, image.shape), grid_grad_of(spec, grid)
    new_image_grad = allocator(image_grad) if with_push else None
    new_grid_grad = allocator(grid_grad)

    def flat(image: Tensor, samples: Tensor, grid: Tensor) -> tuple[Tensor | None, Tensor]:
        pushed = push(samples, grid, image.shape, spec, backend) if with_push else None
        return pushed, new_grid_grad().zero_()

    def shared_grid(image: Tensor, samples: Tensor, grid: Tensor) -> tuple[Tensor | None, Tensor]:
        check_storage(grid, grid_needs)
        each = grid.to(widened(grid.dtype))
        each = each.expand(samples.shape[0], *grid.shape[1:])
        pushed, slopes = slope(image, samples, each, spec, backend, with_push)
        return pushed, new_grid_grad().copy_(slopes.sum(0, keepdim=True))

    if MODES[spec.mode].rounds or spec.vanishes or 0 in samples.shape:
        return flat
    if grid.shape[0] != samples.shape[0]:
        return shared_grid
    launch = _backend(spec, image, grid, backend).plan_slope(
        spec.with_finite_fill(), image, samples, grid, grid_grad, image_grad if with_push else None
    )
    return partial(_into_gradients, needs, new_image_grad, new_grid_grad, launch)


def _backend(spec: Spec, image: Operand, grid: Operand, name: str | None) -> Backend:
    backend = backend_for(image.device, name)
    return like_torch(backend, spec, image, grid) if spec.like_torch else backend


def _grid_footprint(spec: Spec, grid: Operand) -> Footprint:
    return footprint(SOURCES[spec.source].name, grid)


def _into_new(
    result: Operand, launch: Launcher, data_needs: Footprint, grid_needs: Footprint
) -> Callable[[Tensor, Tensor], Tensor]:
    allocate = allocator(result)
    (_, data_span, data_width), (_, grid_span, grid_width) = data_needs, grid_needs

    def run(data: Tensor, grid: Tensor) -> Tensor:
        # The test of `check_storage`, whose two calls would be a twentieth of a tiny call's time.
        if (
            data.untyped_storage().nbytes() < (data.storage_offset() + data_span) * data_width
            or grid.untyped_storage().nbytes() < (grid.storage_offset() + grid_span) * grid_width
        ):
            check_storage(data, data_needs)
            check_storage(grid, grid_needs)
        out = allocate()
        launch(data, grid, out)
        return out

    return run


def _into_gradients(
    needs: Sequence[Footprint],
    new_image_grad: Callable[[], Tensor] | None,
    new_grid_grad: Callable[[], Tensor],
    launch: Launcher,
    image: Tensor,
    samples: Tensor,
    grid: Tensor,
) -> tuple[Tensor | None, Tensor]:
    check_storage(image, needs[0])
    check_storage(samples, needs[1])
    check_storage(grid, needs[2])
    pushed, slopes = new_image_grad() if new_image_grad else None, new_grid_grad()
    launch(image, samples, grid, slopes, pushed)
    return pushed, slopes


def _zeros(result: Operand) -> Callable[[Tensor, Tensor], Tensor]:
    allocate = allocator(result)
    return lambda data, grid: allocate().zero_()
