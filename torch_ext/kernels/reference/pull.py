"""Gather: each sample is the weighted sum of its taps, or the label that they vote for."""

from collections.abc import Callable, Sequence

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
    """Samples `(N, C, *points)`, in a type that holds the image's values."""
    fine = spec.fine_points(points)
    if MODES[spec.mode].votes:
        return _vote(image, grid, fine, spec)
    samples = pull_flat(image, grid, fine, spec)[0].unflatten(2, fine)
    if spec.supersample:
        samples = by_output(samples.to(widened(image.dtype)), spec).mean(-1)
    if samples.is_floating_point() and not image.is_floating_point():
        samples = samples.round().clamp(torch.iinfo(image.dtype).min, torch.iinfo(image.dtype).max)
    return samples


def pull_flat(
    image: Tensor, grid: Tensor, points: Sequence[int], spec: Spec
) -> tuple[Tensor, Tensor]:
    """Samples `(N, C, P)`, and which of them are lost to the fill."""
    taps, lost = sample_taps(grid, image.shape[2:], points, image.dtype, spec)
    if MODES[spec.mode].rounds:
        read, fill = _reader(image, sum_dtype(image.dtype), spec)
        (tap,) = taps
        return torch.where(tap.inside, read(tap.index), fill), lost

    read, fill = _reader(image, widened(image.dtype), spec)
    samples, filled = fill.new_zeros(()), lost
    for tap in taps:
        # Select, never multiply by a mask: a NaN pixel must not leak to samples outside.
        pixels = torch.where(tap.inside, read(tap.index), fill if spec.has_finite_fill else 0)
        samples = samples + tap.weight.to(fill.dtype) * pixels
        if not spec.has_finite_fill:
            filled = filled | (~tap.inside & (tap.weight != 0))
    return torch.where(filled, 0 if any(spec.derivative) else fill, samples), lost


def by_output(fine: Tensor, spec: Spec) -> Tensor:
    """From `(N, C, *fine)` to `(N, C, *points, K)`, with the K samples that make each output."""
    points = [length // k for length, k in zip(fine.shape[2:], spec.supersample, strict=True)]
    split = spec.split_points(points)
    end = 2 + 2 * spec.rank
    grouped = fine.reshape(*fine.shape[:2], *split).permute(
        0, 1, *range(2, end, 2), *range(3, end, 2)
    )
    return grouped.flatten(2 + spec.rank)


def _vote(image: Tensor, grid: Tensor, fine: Sequence[int], spec: Spec) -> Tensor:
    taps, _ = sample_taps(grid, image.shape[2:], fine, image.dtype, spec)
    read, fill = _reader(image, torch.int64, spec)
    ballots = [(torch.where(tap.inside, read(tap.index), fill), tap.weight) for tap in taps]

    def side_by_side(each_tap: Sequence[Tensor]) -> Tensor:
        parts = [each.expand_as(ballots[0][0]).unflatten(2, fine) for each in each_tap]
        return torch.cat(
            [by_output(x, spec) if spec.supersample else x[..., None] for x in parts], -1
        )

    labels, weights = map(side_by_side, zip(*ballots, strict=True))
    flip = -(2**63) if image.dtype == torch.uint64 else 0  # sorts its upper half last
    labels, order = (labels ^ flip).sort(dim=-1, stable=True)
    first_alike = torch.searchsorted(labels, labels)
    totals = torch.zeros_like(weights).scatter_add(-1, first_alike, weights.gather(-1, order))
    return labels.gather(-1, totals.argmax(-1, keepdim=True)).squeeze(-1) ^ flip


def _reader(image: Tensor, dtype: torch.dtype, spec: Spec) -> tuple[Callable[..., Tensor], Tensor]:
    """A function from flat indices to their pixels in `dtype`, and the fill in that type."""
    stored = image.dtype if image.is_floating_point() else sum_dtype(image.dtype)
    pixels, exact = image.flatten(2).to(stored), dtype if dtype.is_floating_point else image.dtype
    fills = [image.new_full((1,), each, dtype=exact).to(dtype) for each in spec.fills]
    return lambda index: pixels.take_along_dim(index, 2).to(dtype), torch.stack(fills)
