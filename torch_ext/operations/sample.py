"""Sampling at a grid, a flow, theta or a matrix, with or without weights."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torch_ext.call.arguments import check_sample
from torch_ext.call.modes import MODES
from torch_ext.call.options import Options, as_tuple, check_options
from torch_ext.call.shapes import MAX_POINT_AXES, as_ints
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec
from torch_ext.dispatch.eager import Run
from torch_ext.dispatch.entry import Entry, Request
from torch_ext.dispatch.operation import Bind, Operation, is_autocast
from torch_ext.operations.pull_push_slope import pull
from torch_ext.operations.shaping import by_channel
from torch_ext.operations.weigh import prepare_weighted


def _at_grid(input: Tensor, grid: Tensor, *options: Any) -> Request:
    """`options`, here and below, are those of `check_options`."""
    return _request(input, grid, None, (), check_options(*options))


def _with_weights(input: Tensor, grid: Tensor, weights: Tensor, *options: Any) -> Request:
    return _request(input, grid, weights, (), check_options(*options))


def _at_source(
    input: Tensor, grid: Tensor, source: str, size: Sequence[int], supersample: Any, *options: Any
) -> Request:
    """For a key of `SOURCES` that is no grid."""
    checked = check_options(*options)._replace(coords=source, supersample=supersample)
    return _request(input, grid, None, size, checked)


def _like_torch(
    input: Tensor, grid: Tensor, mode: Any, padding: Any, align_corners: Any
) -> Request:
    """For `patch()`."""
    options = check_options(mode, padding, align_corners, "normalized", "xy", 0.0)
    return _SAMPLE, (input, grid, (), *options[:-1], True)


def _request(
    input: Tensor, grid: Tensor, weights: Tensor | None, size: Sequence[int], options: Options
) -> Request:
    *others, fill, supersample = options
    if weights is None and not supersample and not isinstance(fill, tuple):
        return _SAMPLE, (input, grid, size, *others, fill, False)
    return _SAMPLE_WITH, (input, grid, weights, size, *others, as_tuple(fill), supersample)


GRID_SAMPLE = Entry("grid_sample", _at_grid, "input", "grid")
WITH_WEIGHTS = Entry("grid_sample", _with_weights, "input", "grid", "weights")
LIKE_TORCH = Entry("grid_sample", _like_torch, "input", "grid")
WARP = Entry("warp", _at_source, "input", "flow")
AFFINE_SAMPLE = Entry("affine_sample", _at_source, "input", "theta")
RESAMPLE = Entry("resample", _at_source, "input", "matrix")


def _prepare(bind: Bind, input: Operand, grid: Operand, size: Sequence[int], *rest: Any) -> Run:
    *options, from_patch = rest
    spec, points = check_sample(input, grid, as_ints(size), Options(*options), from_patch)
    run = _prepare_pull(bind, spec, points, size)
    if from_patch and is_autocast(grid, input):  # a checkpoint expects the grid that torch saves
        return lambda input, grid: run(input, grid.float())
    return run


def _prepare_with(
    bind: Bind, input: Operand, grid: Operand, weights: Operand | None, size: Any, *options: Any
) -> Run:
    spec, points = check_sample(input, grid, as_ints(size), Options(*options), like_torch=False)
    if weights:
        return prepare_weighted(bind, spec, input, grid, weights)
    if len(spec.fills) > 1 and not spec.has_finite_fill:
        return by_channel(spec, lambda spec: _prepare_pull(bind, spec, points, size))
    return _prepare_pull(bind, spec, points, size)


def _prepare_pull(bind: Bind, spec: Spec, points: Sequence[int], size: Sequence[int]) -> Run:
    run = _in_kernels_layout(bind, spec, points, size)
    if MODES[spec.mode].votes:  # labels have no derivative, even if they are floats
        return lambda labels, grid: run(labels.detach(), grid.detach())
    return run


def _in_kernels_layout(bind: Bind, spec: Spec, points: Sequence[int], size: Sequence[int]) -> Run:
    source = SOURCES[spec.source]
    if len(points) > MAX_POINT_AXES:
        flat = bind(pull, (math.prod(points),), spec)

        def flattened(image: Tensor, grid: Tensor) -> Tensor:
            samples = flat(image, grid.flatten(1, -2))
            return samples.reshape(*samples.shape[:2], *grid.shape[1:-1])

        return flattened
    run = bind(pull, points if source.per_point else size, spec)
    if source.components_first:
        axes = 0, *range(2, spec.rank + 2), 1
        return lambda image, flow: run(image, flow.permute(*axes))
    return run


# `contiguous` marks a call from `patch()`, which is like torch's in more than its layout.
_SAMPLE = Operation(
    "sample(Tensor input, Tensor grid, SymInt[] size, str mode, str[] padding_mode, "
    "bool align_corners, str source, str order, Scalar fill, bool contiguous) -> Tensor",
    _prepare,
    autocast={"input": "grid"},
)
# For the options that the first schema cannot hold.
_SAMPLE_WITH = Operation(
    "sample_with(Tensor input, Tensor grid, Tensor? weights, SymInt[] size, str mode, "
    "str[] padding_mode, bool align_corners, str source, str order, Scalar[] fill, "
    "int[] supersample) -> Tensor",
    _prepare_with,
    autocast={"input": "grid"},
)
