"""Routes the deformable attention of `transformers`, of which each model's file has a copy."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext.call.spec import widened
from torch_ext.dispatch.choice import has_fast_kernels
from torch_ext.dispatch.torch_private import in_checkpoint, is_plain
from torch_ext.functional import deformable_attention
from torch_ext.patching import tally
from torch_ext.patching.routing import Route, _gridwarp_originals, proof_numbers, proved, routed
from torch_ext.patching.samplers import NO_KERNELS, UNUSUAL, why_not_ours

NAME = "transformers' deformable attention"

_exports: list[None] = []  # an entry for each export that is under way


@contextmanager
def routed_for_export() -> Iterator[None]:
    """Routes every call, whatever backend would run it."""
    _exports.append(None)
    try:
        with routed(ROUTES):
            yield
    finally:
        _exports.pop()


def forward(
    self: Any,
    value: Tensor,
    value_spatial_shapes: Any,
    value_spatial_shapes_list: Any,
    level_start_index: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: Any,
) -> Tensor:
    points = sampling_locations, attention_weights
    if (ours := _gridwarp_attention(value, value_spatial_shapes_list, *points, None)) is not None:
        return ours
    levels = value_spatial_shapes, value_spatial_shapes_list, level_start_index
    return _gridwarp_originals["forward"](self, value, *levels, *points, im2col_step)


def multi_scale_deformable_attention(
    value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor
) -> Tensor:
    call = value, value_spatial_shapes, sampling_locations, attention_weights
    if (ours := _gridwarp_attention(*call, None)) is not None:
        return ours
    return _gridwarp_originals["multi_scale_deformable_attention"](*call)


def multi_scale_deformable_attention_v2(
    value: Tensor,
    value_spatial_shapes: Any,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    num_points_list: Any,
    method: str = "default",
) -> Tensor:
    call = value, value_spatial_shapes, sampling_locations, attention_weights, num_points_list
    if (ours := _gridwarp_attention(*call, method)) is not None:
        return ours
    return _gridwarp_originals["multi_scale_deformable_attention_v2"](*call, method)


def _gridwarp_attention(
    value: Tensor,
    sizes: Any,
    locations: Tensor,
    weights: Tensor,
    points: Sequence[int] | None,
    method: str = "default",
) -> Tensor | None:
    """Our result, or None where the program could tell it from theirs by more than its speed."""
    if method != "default":
        return _leave('its method was not "default"')
    if not _exports and (reason := _why_not_fuse(value, locations)):
        return _leave(reason)
    autocast = torch.is_autocast_enabled(value.device.type)
    if not autocast and not value.dtype == locations.dtype == weights.dtype:
        return _leave("its tensors had different types")
    # On the CPU torch gives NaN for a location that overflows, and a diverged network shows.
    shows_nan = value.is_cpu and not _exports
    if shows_nan and not is_dynamo_compiling() and is_plain(locations):
        # A square overflows well before a location does when it is scaled to pixels.
        if not (2 * torch.linalg.vector_norm(locations.detach())).isfinite():
            return _leave("a location was NaN, infinite or huge")
        shows_nan = False
    try:
        result = deformable_attention(value, sizes, locations, weights, points=points)
    except (TypeError, ValueError):
        return _leave(UNUSUAL)
    tally.count(NAME)
    if shows_nan:
        nan_or_zero = _nan_if_overflowing(locations, sizes, points).to(result.dtype)
        result = (result.unflatten(2, value.shape[2:]) + nan_or_zero).flatten(2)
    return result.to(widened(result.dtype)) if autocast else result


def _nan_if_overflowing(locations: Tensor, sizes: Any, points: Sequence[int] | None) -> Tensor:
    """`(N, Q, heads, 1)`: NaN where torch cannot hold a location in pixels, and otherwise 0."""
    grid = (2 * locations.detach()).to(widened(locations.dtype))
    levels = grid.split(list(points), 3) if points else grid.unbind(3)
    pixels = [
        component * (length / 2)
        for level, size in zip(levels, sizes, strict=True)
        for component, length in zip(level.unbind(-1), reversed(size), strict=True)
    ]
    return (torch.cat(pixels, 3) * 0).sum(3, keepdim=True)


def _why_not_fuse(value: Tensor, locations: Tensor) -> str | None:
    if reason := why_not_ours(value, locations):
        return reason
    if not has_fast_kernels("cpu" if value.is_cpu else "cuda"):
        return NO_KERNELS
    # A checkpoint may be recomputed after the patch ends, and must then save the same tensors.
    return "it ran inside a checkpoint" if not is_dynamo_compiling() and in_checkpoint() else None


def _leave(reason: str) -> Any:
    tally.count(NAME, reason)


def _gives_our_result(function: Callable[..., Tensor], stand_in: FunctionType) -> bool:
    names = list(inspect.signature(stand_in).parameters)

    sizes, axes = [(3, 4), (2, 1)], (5,) if "num_points_list" in names else (2, 3)
    call = {
        "value": proof_numbers(2, 14, 2, 3),
        "value_spatial_shapes": torch.tensor(sizes, device="cpu"),
        "value_spatial_shapes_list": sizes,
        "sampling_locations": proof_numbers(2, 4, 2, *axes, 2),
        "attention_weights": proof_numbers(2, 4, 2, *axes),
        "num_points_list": [2, 3],
        "method": "default",
    }
    arguments = [call.get(name) for name in names]
    scope = {"_gridwarp_attention": lambda *call: deformable_attention(*call[:4], points=call[4])}
    ours, theirs = FunctionType(stand_in.__code__, scope)(*arguments), function(*arguments)
    return ours.shape == theirs.shape and torch.allclose(ours, theirs)


ROUTES = [
    Route("transformers.models.*.modeling_*", name, proved(stand_in, _gives_our_result))
    for name, stand_in in {
        "MultiScaleDeformableAttention.forward": forward,
        "multi_scale_deformable_attention": multi_scale_deformable_attention,
        "multi_scale_deformable_attention_v2": multi_scale_deformable_attention_v2,
    }.items()
]
