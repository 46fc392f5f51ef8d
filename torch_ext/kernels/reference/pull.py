"""Gather: each sample is the weighted sum of its taps."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.spec import Spec, widened
from torch_ext.kernels.reference.taps import sample_taps


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which values of `dtype` are added. torch cannot index wide unsigned types."""
    if dtype.is_floating_point:
        return widened(dtype)
    return torch.int64 if dtype in (torch.uint16, torch.uint32, torch.uint64) else dtype


def pull(image: Tensor, grid: Tensor, points: Sequence[int], spec: Spec) -> Tensor:
    """Samples `(N, C, *points)` in the image's `sum_dtype`."""
    samples, _ = pull_flat(image, grid, points, spec)
    return samples.unflatten(2, points)


def pull_flat(
    image: Tensor, grid: Tensor, points: Sequence[int], spec: Spec
) -> tuple[Tensor, Tensor]:
    """Samples `(N, C, P)`, and which of them are lost to the fill."""
    taps, lost = sample_taps(grid, image.shape[2:], points, image.dtype, spec)
    dtype = sum_dtype(image.dtype)
    pixels = image.flatten(2)
    if not image.is_floating_point():
        pixels = pixels.to(dtype)
    fill = image.new_full((), spec.fill, dtype=dtype if image.is_floating_point() else None)
    fill = fill.to(dtype)

    def read(index: Tensor) -> Tensor:
        return pixels.take_along_dim(index, 2).to(dtype)

    if MODES[spec.mode].rounds:
        (tap,) = taps
        return torch.where(tap.inside, read(tap.index), fill), lost

    samples, filled = fill.new_zeros(()), lost
    for tap in taps:
        # Select, never multiply by a mask: a NaN pixel must not leak to samples outside.
        outside = fill if math.isfinite(spec.fill) else 0
        samples = samples + tap.weight.to(dtype) * torch.where(tap.inside, read(tap.index), outside)
        if not math.isfinite(spec.fill):
            filled = filled | (~tap.inside & (tap.weight != 0))
    return torch.where(filled, 0 if any(spec.derivative) else fill, samples), lost
