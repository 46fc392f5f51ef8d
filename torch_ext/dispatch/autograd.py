"""The derivative rules of pull, push and slope, written in those three, so they hold to any order.

Each rule calls the ops that `ops.py` registers, which come back here when they are differentiated.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.operands import check_storage, check_unchanged, footprint
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec, coordinate_dtype, decode, widened
from torch_ext.dispatch.torch_private import (
    SingleLevelFunction,
    has_memory,
    is_differentiating,
    is_tracing,
    primals,
)
from torch_ext.kernels.reference.sources import as_grid, source_of

Gradient = Tensor | None


def pull(image: Tensor, grid: Tensor, points: Sequence[int], spec: Spec) -> Tensor:
    return torch.ops.gridwarp.pull.default(image, grid, points, spec.encode())


def push(samples: Tensor, grid: Tensor, shape: Sequence[int], spec: Spec) -> Tensor:
    return torch.ops.gridwarp.push.default(samples, grid, shape, spec.encode())


def slope(image: Tensor, samples: Tensor, grid: Tensor, spec: Spec) -> Tensor:
    return torch.ops.gridwarp.slope.default(image, samples, grid, spec.encode())


def by_channel(spec: Spec, image: Tensor, sample: Callable[[Spec, Tensor], Tensor]) -> Tensor:
    """A call with a fill per channel, as one call per channel."""
    channels = zip(spec.fills, image.split(1, 1), strict=True)
    return _laid_out(
        torch.cat([sample(spec._replace(fill=x), part) for x, part in channels], 1), spec
    )


def pull_in_parts(image: Tensor, grid: Tensor, points: Sequence[int], spec: Spec) -> Tensor:
    """A compound pull of floats, in simple pulls that have derivatives."""
    if len(spec.fills) > 1:
        return by_channel(spec, image, lambda spec, part: pull(part, grid, points, spec))
    # The same matrix for the finer lattice, on which k points stand for each.
    factors = [spec.supersample[spec.component(column)] for column in range(spec.rank)]
    matrix = grid.to(coordinate_dtype(spec, image.dtype, grid.dtype, image.shape[2:]))
    steps = [matrix[..., column] / k for column, k in enumerate(factors)]
    shift = total(
        [matrix[..., -1], *(x * ((1 - k) / 2) for x, k in zip(steps, factors, strict=True))]
    )
    fine = spec.fine_points(points)
    samples = pull(
        _widened(image), torch.stack([*steps, shift], -1), fine, spec._replace(supersample=())
    )
    split = spec.split_points(points)
    means = samples.reshape(*samples.shape[:2], *split).mean(tuple(range(3, 3 + 2 * spec.rank, 2)))
    return _laid_out(means.to(image.dtype), spec)


def _laid_out(samples: Tensor, spec: Spec) -> Tensor:
    if spec.channels_last:
        return samples.movedim(1, -1).contiguous().movedim(-1, 1)
    return samples.contiguous()


def pull_backward(
    image: Tensor, grad: Tensor, grid: Tensor, spec: Spec, for_image: bool, for_grid: bool
) -> tuple[Gradient, Gradient]:
    if for_image and for_grid:
        return torch.ops.gridwarp.push_and_slope.default(image, grad, grid, spec.encode())
    return (
        push(grad, grid, image.shape, spec) if for_image else None,
        slope(image, grad, grid, spec) if for_grid else None,
    )


def check_memory(**tensors: Tensor | None) -> None:
    """For tensors that torch's own operators will read before a kernel checks them."""
    for name, tensor in tensors.items():
        if tensor is not None and has_memory(tensor) and not is_tracing():
            check_storage(tensor, footprint(name, Operand.of(tensor)))


def saved(ctx: Any, *incoming: Gradient) -> list[Tensor]:
    """The op's tensors, once they and the `incoming` gradients or tangents are fit to be read."""
    tensors = ctx.saved_tensors[::-1]
    for tensor, (shape, dtype) in zip(tensors, ctx.kinds, strict=True):
        check_unchanged("a saved tensor", tensor, shape, dtype)
    for tensor in (*tensors, *incoming):
        check_memory(tensor=tensor)
    return tensors


class KernelFunction(SingleLevelFunction):
    """Arguments are `run`, then the op's own: its tensors, and options that may end in a Spec."""

    @staticmethod
    def forward(ctx: Any, run: Callable[[], Tensor], *arguments: Any) -> Tensor:
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        ctx.kinds = [(tensor.shape, tensor.dtype) for tensor in tensors]
        ctx.save_for_backward(*reversed(tensors))  # the grid first, as in `GridSampleFunction`
        ctx.save_for_forward(*reversed(tensors))
        ctx.set_materialize_grads(False)
        result = run()
        ctx.options, ctx.shape = arguments[len(tensors) :], result.shape
        ctx.spec = decode(arguments[-1]) if isinstance(arguments[-1], str) else None
        if not result.is_floating_point():
            ctx.mark_non_differentiable(result)
        return result


class Pull(KernelFunction):
    @staticmethod
    def backward(ctx: Any, grad: Gradient) -> tuple[Gradient, ...]:
        if grad is None:
            return (None,) * 5
        image, grid = saved(ctx, grad)
        needs = ctx.needs_input_grad[1:3]
        return None, *pull_backward(image, grad, grid, ctx.spec, *needs), None, None

    @staticmethod
    def jvp(ctx: Any, _: None, d_image: Gradient, d_grid: Gradient, *__: None) -> Gradient:
        points, terms = ctx.shape[2:], []
        with primals(saved(ctx, d_image, d_grid)) as (image, grid):
            if d_image is not None:
                terms.append(pull(d_image.to(image.dtype), grid, points, ctx.spec.without_fill()))
            if d_grid is not None and image.is_floating_point():
                terms.append(_pull_along(d_grid, image, grid, points, ctx.spec))
            return total(terms)


class Push(KernelFunction):
    @staticmethod
    def backward(ctx: Any, grad: Gradient) -> tuple[Gradient, ...]:
        if grad is None:
            return (None,) * 5
        (samples, grid), spec = saved(ctx, grad), ctx.spec.without_fill()
        _, for_samples, for_grid, *_ = ctx.needs_input_grad
        samples_grad = pull(grad, grid, samples.shape[2:], spec) if for_samples else None
        if samples_grad is not None:
            samples_grad = samples_grad.expand(samples.shape)
        return (
            None,
            samples_grad,
            slope(grad, samples, grid, spec) if for_grid else None,
            None,
            None,
        )

    @staticmethod
    def jvp(ctx: Any, _: None, d_samples: Gradient, d_grid: Gradient, *__: None) -> Gradient:
        terms = []
        with primals(saved(ctx, d_samples, d_grid)) as (samples, grid):
            if d_samples is not None:
                terms.append(push(d_samples.to(samples.dtype), grid, ctx.shape, ctx.spec))
            if d_grid is not None and samples.is_floating_point():
                terms.append(_push_along(d_grid, samples, grid, ctx.shape, ctx.spec))
            return total(terms)


class Slope(KernelFunction):
    @staticmethod
    def backward(ctx: Any, grad: Gradient) -> tuple[Gradient, ...]:
        if grad is None:
            return (None,) * 5
        (image, samples, grid), spec = saved(ctx, grad), ctx.spec
        _, for_image, for_samples, for_grid, _ = ctx.needs_input_grad
        return (
            None,
            _push_along(grad, samples, grid, image.shape, spec) if for_image else None,
            _pull_along(grad, image, grid, samples.shape[2:], spec) if for_samples else None,
            _slope_along(grad, image, samples, grid, spec) if for_grid else None,
            None,
        )

    @staticmethod
    def jvp(
        ctx: Any, _: None, d_image: Gradient, d_samples: Gradient, d_grid: Gradient, __: None
    ) -> Gradient:
        terms = []
        with primals(saved(ctx, d_image, d_samples, d_grid)) as (image, samples, grid):
            if d_image is not None:
                terms.append(slope(d_image.to(image.dtype), samples, grid, ctx.spec.without_fill()))
            if d_samples is not None:
                terms.append(slope(image, d_samples.to(samples.dtype), grid, ctx.spec))
            if d_grid is not None:
                terms.append(_slope_along(d_grid, image, samples, grid, ctx.spec))
            return total(terms)


# Each kernel's derivative as the grid moves in `direction`, a tensor of the grid's shape.


def _pull_along(
    direction: Tensor, image: Tensor, grid: Tensor, points: Sequence[int], spec: Spec
) -> Tensor:
    axes = _axes(direction, grid, image.shape[2:], points, image.dtype, spec)
    wide = _widened(image)
    return total([speed * pull(wide, at, points, by) for speed, at, by in axes]).to(image.dtype)


def _push_along(
    direction: Tensor, samples: Tensor, grid: Tensor, shape: Sequence[int], spec: Spec
) -> Tensor:
    axes = _axes(direction, grid, shape[2:], samples.shape[2:], samples.dtype, spec)
    wide = _widened(samples)
    images = (push(_scaled(wide, speed), at, shape, by) for speed, at, by in axes)
    summed = next(images)
    for _ in range(1, spec.rank):  # an image may be huge, so no more than two are held at once
        summed = summed + next(images) if is_differentiating() else summed.add_(next(images))
    return summed.to(samples.dtype)


def _slope_along(
    direction: Tensor, image: Tensor, samples: Tensor, grid: Tensor, spec: Spec
) -> Tensor:
    axes = _axes(direction, grid, image.shape[2:], samples.shape[2:], image.dtype, spec)
    image, samples = _widened(image), _widened(samples)
    summed = total([slope(image, _scaled(samples, speed), at, by) for speed, at, by in axes])
    if SOURCES[spec.source].per_point:
        return summed
    source, sizes = source_of(spec), image.shape[2:]
    matrix = grid.to(summed.dtype)
    summed = source.adjoint(matrix, summed, sizes, spec)
    if not source.LINEAR:  # the adjoint itself changes with the matrix
        pixels = as_grid(source.pixels(matrix, sizes, samples.shape[2:], spec), spec)
        slopes = slope(image, samples, pixels, spec._replace(source="pixel"))
        summed = summed + source.adjoint_tangent(matrix, direction.to(matrix), slopes, sizes, spec)
    return summed.to(grid.dtype)


def _axes(
    direction: Tensor,
    grid: Tensor,
    sizes: Sequence[int],
    points: Sequence[int],
    dtype: torch.dtype,
    spec: Spec,
) -> Iterator[tuple[Tensor, Tensor, Spec]]:
    """Per axis: each point's speed `(N, 1, *points)`, a grid, and the differentiated Spec."""
    if not SOURCES[spec.source].per_point:  # each point moves its own way, so this needs a grid
        source, dtype = source_of(spec), coordinate_dtype(spec, dtype, grid.dtype, sizes)
        matrix, change = grid.to(dtype), direction.to(dtype)
        direction = as_grid(source.tangent(matrix, change, sizes, points, spec), spec)
        grid = as_grid(source.pixels(matrix, sizes, points, spec), spec)
        spec = spec._replace(source="pixel")
    # What made a coordinate NaN or infinite often did the same to its tangent.
    direction = torch.where(grid.isfinite(), direction, 0)
    for axis in range(spec.rank):
        speed = direction.select(-1, spec.component(axis)).unsqueeze(1)
        yield speed, grid, spec.differentiated(axis)


def _widened(data: Tensor) -> Tensor:
    """A rate per normalized unit overflows float16, and a small speed underflows it."""
    return data.to(widened(data.dtype))


def _scaled(samples: Tensor, speed: Tensor) -> Tensor:
    return (samples * speed).to(samples.dtype)


def total(terms: Sequence[Tensor]) -> Any:
    return sum(terms[1:], terms[0]) if terms else None
