"""The code that takes the place of `transformers`' deformable attention, one per signature.

It runs with the globals of the model's own file, into which `attention.py` puts these two names.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

_gridwarp_attention: Callable[..., Tensor | None]  # None leaves the call to the original
_gridwarp_originals: dict[str, Callable[..., Tensor]]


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
    if method == "default" and (ours := _gridwarp_attention(*call)) is not None:
        return ours
    return _gridwarp_originals["multi_scale_deformable_attention_v2"](*call, method)


# By the name that a model's file has for the class or the function.
STAND_INS: dict[str, Any] = {
    "MultiScaleDeformableAttention": forward,
    "multi_scale_deformable_attention": multi_scale_deformable_attention,
    "multi_scale_deformable_attention_v2": multi_scale_deformable_attention_v2,
}
