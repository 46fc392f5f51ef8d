"""For `patch()`: what torch's CUDA kernels make of a pixel coordinate that is not finite.

Each rule follows from `GridSampler.cuh`, but for cuDNN, which promises nothing and so shows NaN.
`fallback/like_torch.py` decides which calls come here.
"""

import math

import triton.language as tl

from torch_ext.call.spec import Spec
from torch_ext.kernels.cuda.job import Axis
from torch_ext.kernels.cuda.launch import device_function
from torch_ext.kernels.fallback.like_torch import has_cudnns_options


def rule_for(spec: Spec, forward: bool) -> str | None:
    """None where torch loses the sample, as we do."""
    if not spec.like_torch:
        return None
    if spec.mode == "cubic" or has_cudnns_options(spec):
        return "nan"
    if forward:
        return None if spec.padding[0] == "constant" else "clip"
    return "reflect" if spec.padding[0] == "reflection" else None


@device_function
def follow_torch(
    rule: tl.constexpr, x: tl.tensor, axis: Axis, taps: tl.tuple, reaches: tl.tensor
) -> tl.tuple:
    """Amends what `taps_at` gave for `x`. Where it `reaches` nothing, the taps are those of 0."""
    kept = tl.full(x.shape, True, tl.int1)  # "clip": its `max` takes NaN to the first pixel
    if rule == "reflect":  # the backward clips by comparing, and loses NaN but on a single pixel
        kept = _is_finite(x, axis) | (tl.broadcast_to(axis.period, x.shape) == 1)
    elif rule == "nan":  # the weights are NaN, and each tap is clipped or lies outside
        finite, spoiled = _is_finite(x, axis), ()
        for k in tl.static_range(len(taps)):
            pixel, inside, weight, slope = taps[k]
            if axis.padding == "constant":
                inside &= reaches
            else:
                pixel = tl.where(reaches, pixel, 0)
            if k == 0:  # one is enough, since they all land alike
                weight = tl.where(finite, weight, math.nan)
                slope = tl.where(finite, slope, math.nan)
            spoiled += ((pixel, inside, weight, slope),)
        taps = spoiled
    return taps, kept


@device_function
def _is_finite(x: tl.tensor, axis: Axis) -> tl.tensor:
    """Unless corners are aligned, torch goes by way of twice the coordinate, which may overflow."""
    return tl.abs(x * (1 - 2 * axis.mirror)) < math.inf
