"""The gather, the scatter and the grid's gradient.

Their derivative rules are written in those three, so they hold to any order.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.operands import check_operands, pull_result, push_result
from torch_ext.call.shapes import dense, grid_grad_of, image_of
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec, coordinate_dtype, widened
from torch_ext.dispatch import plans
from torch_ext.dispatch.autograd import check_memory, total
from torch_ext.dispatch.declaration import Gradient, Stock
from torch_ext.dispatch.kernel import Kernel
from torch_ext.dispatch.operation import without_autocast
from torch_ext.dispatch.torch_private import is_differentiating
from torch_ext.kernels import reference
from torch_ext.kernels.backend import Backend, Launcher
from torch_ext.kernels.fallback.like_torch import like_torch
from torch_ext.kernels.reference.sources import as_grid, source_of
from torch_ext.operations.float_labels import plan_vote
from torch_ext.operations.shaping import by_channel, in_layout
from torch_ext.stock import sampling

Sizes = Sequence[int]
Wanted = Sequence[bool]
Changes = Sequence[Gradient]

SAMPLING = ("mode", "padding", "align_corners", "source", "order", "derivative")  # in ONNX


def _launch_pull(backend: Backend, operands: Any, _: Sizes, spec: Spec) -> Launcher | None:
    image, grid, _ = operands
    if spec.vanishes:
        return None
    if MODES[spec.mode].votes and image.dtype.is_floating_point:
        return plan_vote(backend, spec, *operands)
    return like_torch(backend, spec, image, grid).plan_pull(spec, *operands)


def pull_backward(
    grad: Tensor, wanted: Wanted, image: Tensor, grid: Tensor, _: Sizes, spec: Spec
) -> Sequence[Gradient]:
    if len(spec.fills) > 1:
        wide = _widened(grid)  # at an edge the two slopes are large, and may cancel
        pushed, slopes = pull_backward(grad, wanted, image, wide, (), spec.without_fill())
        if slopes is not None:
            slopes = (slopes + _slope_of_fills(grad, image, wide, spec)).to(grid.dtype)
        return pushed, slopes
    if all(wanted):
        return push_and_slope(image, grad, grid, spec)
    return (
        push(grad, grid, image.shape, spec) if wanted[0] else None,
        slope(image, grad, grid, spec) if wanted[1] else None,
    )


def _slope_of_fills(grad: Tensor, image: Tensor, grid: Tensor, spec: Spec) -> Tensor:
    """A sample is linear in its fill, so all channels' fills act as one, on an image of zeros."""
    wide = _widened(grad)
    like: Any = {"dtype": wide.dtype, "device": wide.device}
    # `reshape`, since the vmap behind `is_grads_batched` has no rule for `flatten`.
    batch, channels, *points = wide.shape
    rows = wide.reshape(batch, channels, math.prod(points))
    with without_autocast(wide):
        weighted = torch.tensor([spec.fills], **like).expand(batch, 1, -1) @ rows
    zeros = torch.zeros((), **like).expand(1, 1, *image.shape[2:])
    return slope(zeros, weighted.reshape(batch, 1, *points), grid, spec._replace(fill=1.0))


def _pull_tangent(
    changes: Changes, image: Tensor, grid: Tensor, points: Sizes, spec: Spec
) -> Iterator[Tensor]:
    d_image, d_grid = changes
    if d_image is not None:
        yield pull(d_image.to(image.dtype), grid, points, spec.without_fill())
    if d_grid is not None and image.is_floating_point():
        if len(spec.fills) == 1:
            yield _pull_along(d_grid, image, grid, points, spec)
            return
        yield by_channel(spec, lambda one: lambda x: _pull_along(d_grid, x, grid, points, one))(
            image
        )


def _pull_in_parts(image: Tensor, grid: Tensor, points: Sizes, spec: Spec) -> Tensor:
    """A supersampled pull of floats, as a simple one that has derivatives."""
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
    return in_layout(means.to(image.dtype), spec)


pull = Kernel(
    "pull(Tensor image, Tensor grid, SymInt[] points, str spec) -> Tensor",
    results=pull_result,
    launcher=_launch_pull,
    data="image",
    backward=pull_backward,
    tangent=_pull_tangent,
    shared=("image", "grid"),
    unfused=_pull_in_parts,
    is_compound=lambda image, grid, points, spec: (
        bool(spec.supersample) and image.is_floating_point()
    ),
    stock=Stock(
        sampling.pull, "Pull", (*SAMPLING, "components_first", "fill"), "grid", derivatives=True
    ),
)


def _launch_push(backend: Backend, operands: Any, _: Sizes, spec: Spec) -> Launcher | None:
    samples, grid, image = operands
    if spec.vanishes:
        return None
    if not samples.dtype.is_floating_point:
        backend = reference  # counting labels is too rare to earn a fast kernel
    return like_torch(backend, spec, image, grid).plan_push(spec, *operands)


def _push_backward(
    grad: Tensor, wanted: Wanted, samples: Tensor, grid: Tensor, _: Sizes, spec: Spec
) -> Sequence[Gradient]:
    spec = spec.without_fill()
    return (
        pull(grad, grid, samples.shape[2:], spec).expand(samples.shape) if wanted[0] else None,
        slope(grad, samples, grid, spec) if wanted[1] else None,
    )


def _push_tangent(
    changes: Changes, samples: Tensor, grid: Tensor, shape: Sizes, spec: Spec
) -> Iterator[Tensor]:
    d_samples, d_grid = changes
    if d_samples is not None:
        yield push(d_samples.to(samples.dtype), grid, shape, spec)
    if d_grid is not None and samples.is_floating_point():
        yield _push_along(d_grid, samples, grid, shape, spec)


push = Kernel(
    "push(Tensor samples, Tensor grid, SymInt[] shape, str spec) -> Tensor",
    results=push_result,
    launcher=_launch_push,
    data="samples",
    backward=_push_backward,
    tangent=_push_tangent,
    shared=("grid",),
    stock=Stock(
        sampling.push,
        "Push",
        (*SAMPLING, "components_first", "sum_batch"),
        "grid",
        scatters=True,
        derivatives=True,
    ),
)


def _slope_result(image: Operand, samples: Operand, grid: Operand, spec: Spec) -> Operand:
    check_operands(spec, image, samples, grid, "input")
    return grid_grad_of(spec, grid)


def _launch_gradients(backend: Backend, operands: Any, spec: Spec) -> Launcher | None:
    """The operands end in the image's gradient, which may be None, and the grid's."""
    image, samples, grid, pushed, slopes = operands
    if MODES[spec.mode].rounds or spec.vanishes:
        scatter: Any = pushed and _launch_push(backend, (samples, grid, pushed), (), spec)

        def flat(_: Tensor, samples: Tensor, grid: Tensor, pushed: Tensor, slopes: Tensor) -> None:
            scatter(samples, grid, pushed)
            slopes.zero_()

        return flat if scatter else None
    if grid.shape[0] != samples.shape[0]:
        return _launch_with_shared_grid(backend, operands, spec)
    launch = like_torch(backend, spec, image, grid).plan_slope(
        spec.with_finite_fill(), image, samples, grid, slopes, pushed
    )
    return lambda image, samples, grid, pushed, slopes: launch(image, samples, grid, slopes, pushed)


def _launch_with_shared_grid(backend: Backend, operands: Any, spec: Spec) -> Launcher:
    """Each batch entry gets a gradient of its own, in at least float32, and those are summed."""
    image, samples, grid, pushed, _ = operands
    wide, shape = widened(grid.dtype), (samples.shape[0], *grid.shape[1:])
    one = grid if grid.dtype == wide else dense(grid._replace(dtype=wide))
    each = one._replace(shape=shape, strides=(0, *one.strides[1:]))
    parts = grid_grad_of(spec, each)
    launch: Any = _launch_gradients(backend, (image, samples, each, pushed, parts), spec)
    new_parts = plans.allocator(parts)

    def summed(image: Tensor, samples: Tensor, grid: Tensor, pushed: Any, slopes: Tensor) -> None:
        one = grid if grid.dtype == wide else grid.to(wide, memory_format=torch.contiguous_format)
        launch(image, samples, one.expand(shape), pushed, parts := new_parts())
        slopes.copy_(parts.sum(0, keepdim=True))

    return summed


def _launch_slope(backend: Backend, operands: Any, spec: Spec) -> Launcher | None:
    launch = _launch_gradients(backend, (*operands[:3], None, operands[3]), spec)
    return launch and (lambda *tensors: launch(*tensors[:3], None, tensors[3]))


def _slope_backward(
    grad: Tensor, wanted: Wanted, image: Tensor, samples: Tensor, grid: Tensor, spec: Spec
) -> Sequence[Gradient]:
    check_memory(("the gradient", *slope.tensors), (grad, image, samples, grid))
    return (
        _push_along(grad, samples, grid, image.shape, spec) if wanted[0] else None,
        _pull_along(grad, image, grid, samples.shape[2:], spec) if wanted[1] else None,
        _slope_along(grad, image, samples, grid, spec) if wanted[2] else None,
    )


def _slope_tangent(
    changes: Changes, image: Tensor, samples: Tensor, grid: Tensor, spec: Spec
) -> Iterator[Tensor]:
    d_image, d_samples, d_grid = changes
    if d_image is not None:
        yield slope(d_image.to(image.dtype), samples, grid, spec.without_fill())
    if d_samples is not None:
        yield slope(image, d_samples.to(samples.dtype), grid, spec)
    if d_grid is not None:
        yield _slope_along(d_grid, image, samples, grid, spec)


slope = Kernel(
    "slope(Tensor image, Tensor samples, Tensor grid, str spec) -> Tensor",
    results=_slope_result,
    launcher=_launch_slope,
    data="image",
    backward=_slope_backward,
    tangent=_slope_tangent,
    shared=("image",),
)


def _both_results(image: Operand, samples: Operand, grid: Operand, spec: Spec) -> list[Operand]:
    slopes = _slope_result(image, samples, grid, spec)
    return [image_of(spec, image, image.shape), slopes]


def _push_then_slope(image: Tensor, samples: Tensor, grid: Tensor, spec: Spec) -> list[Tensor]:
    return [push(samples, grid, image.shape, spec), slope(image, samples, grid, spec)]


push_and_slope = Kernel(
    "push_and_slope(Tensor image, Tensor samples, Tensor grid, str spec) -> (Tensor, Tensor)",
    results=_both_results,
    launcher=_launch_gradients,
    data="image",
    unfused=_push_then_slope,
)


# Each kernel's derivative as the grid moves in `direction`, a tensor of the grid's shape.


def _pull_along(
    direction: Tensor, image: Tensor, grid: Tensor, points: Sizes, spec: Spec
) -> Tensor:
    axes = _axes(direction, grid, image.shape[2:], points, image.dtype, spec)
    wide = _widened(image)
    return total([speed * pull(wide, at, points, by) for speed, at, by in axes]).to(image.dtype)


def _push_along(
    direction: Tensor, samples: Tensor, grid: Tensor, shape: Sizes, spec: Spec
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
    sizes: Sizes,
    points: Sizes,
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
