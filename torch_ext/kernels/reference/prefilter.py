"""From pixels to the coefficients of the cubic B-spline that passes through them.

At a pixel's centre the spline weighs three coefficients by (1, 4, 1) / 6. With S a shift by one
pixel and z the `POLE`, the inverse of that is `-6z / ((1 - zS)(1 - z/S))`. Each factor is a
geometric series, and `(1 + zS)(1 + z²S²)(1 + z⁴S⁴)...` doubles its terms with every step.
"""

import math
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.spec import Padding, Spec

POLE = math.sqrt(3) - 2


def prefilter(spec: Spec, image: Tensor) -> list[Tensor]:
    for axis, padding in enumerate(spec.padding):
        dim, size, margin = axis + 2, image.shape[axis + 2], reach(image.dtype)
        positions = torch.arange(-margin, size + margin, device=image.device)
        index, sign = _extension(positions, size, padding, spec.align_corners)
        extended = image.index_select(dim, index) * sign.view(-1, *[1] * (spec.rank - 1 - axis))
        image = sharpen(extended, dim, size)
    return [image]


def reach(dtype: torch.dtype) -> int:
    """The distance beyond which a pixel's effect on a coefficient is lost in rounding."""
    return 31 if dtype == torch.float64 else 15


def sharpen(extended: Any, dim: int, size: Any) -> Any:
    """The `size` coefficients of a line that goes on for `reach` pixels at both ends."""
    margin, shift, gain = reach(extended.dtype), 1, -6 * POLE
    while margin:
        length, z = size + 2 * (margin - shift), POLE**shift
        before, here, after = (extended.narrow(dim, i * shift, length) for i in range(3))
        # The factors go into one gain: onnxruntime would drop one that rounds to 1 in float32.
        extended, gain = here + (before + after) * (z / (1 + z * z)), gain * (1 + z * z)
        margin, shift = margin - shift, shift * 2
    return extended * gain


def _extension(
    positions: Tensor, size: int, padding: Padding, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """The pixel and the sign at each position of an endless line with the padding's symmetry."""
    sign = torch.ones_like(positions)
    if padding == "circular":
        return positions % size, sign
    if padding == "constant":  # odd about the first pixel outside, whose coefficient is then 0
        phase = (positions + 1) % (2 * size + 2)
        index = torch.minimum(phase, 2 * size + 2 - phase) - 1
        return index.clamp(0, size - 1), phase.sign() * (size + 1 - phase).sign()
    # Only the first tap outside meets a pixel's centre, so border acts as a mirror at the edge.
    centred = padding == "reflection" and align_corners
    period = max(2 * (size - centred), 1)
    phase = positions % period
    return torch.minimum(phase, period - (not centred) - phase), sign
