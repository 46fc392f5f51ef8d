"""Pull and push: chooses the form, and does what lies around it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.spec import Spec
from torch_ext.stock import lowered, native
from torch_ext.stock.form import Capabilities, choose_form
from torch_ext.stock.primitives import Size, concatenate, where


def pull(
    image: Tensor, grid: Tensor, points: Sequence[Size], spec: Spec, runtime: Capabilities
) -> Tensor:
    if len(spec.fills) > 1:
        first, *others = (
            pull(image.narrow(1, channel, 1), grid, points, spec._replace(fill=fill), runtime)
            for channel, fill in enumerate(spec.fills)
        )
        return concatenate(first, others, 1)
    if spec.source == "homography":  # a divisor of zero makes a NaN from finite numbers
        runtime = runtime._replace(guard=True)

    form = choose_form(spec, image.dtype, grid.dtype, image.shape[2:], runtime)
    pixels, grid = image.to(form.values), grid.to(form.coordinates)
    fine = [count * k for count, k in zip(points, spec.supersample, strict=False)] or points
    if MODES[spec.mode].votes:
        labels, weights = lowered.ballots(pixels, grid, fine, spec, runtime)
        by_output = (_by_output(each, points, spec) for each in (labels, weights))
        return _winner(*by_output, unsigned=image.dtype == torch.uint64).to(image.dtype)

    samples = (native.pull if form.native else lowered.pull)(pixels, grid, fine, spec, runtime)
    if spec.supersample:
        samples = _by_output(samples.unsqueeze(2 + spec.rank), points, spec).sum(2 + spec.rank)
        samples = samples / float(math.prod(spec.supersample))
    if not image.dtype.is_floating_point and (spec.supersample or not MODES[spec.mode].rounds):
        limits = torch.iinfo(image.dtype)
        samples = samples.round().clamp(float(limits.min), float(limits.max))
    return samples.to(image.dtype)


def push(
    samples: Tensor, grid: Tensor, shape: Sequence[Size], spec: Spec, runtime: Capabilities
) -> Tensor:
    form = choose_form(spec, samples.dtype, grid.dtype, shape[2:], runtime)
    image = lowered.push(samples.to(form.values), grid.to(form.coordinates), shape, spec, runtime)
    return image.to(samples.dtype)


def _by_output(fine: Tensor, points: Sequence[Size], spec: Spec) -> Tensor:
    """From `(N, C, *fine, T)` to `(N, C, *points, K * T)`, for K samples per output."""
    if not spec.supersample:
        return fine
    (batch, channels, *_, taps), end = fine.shape, 2 + 2 * spec.rank
    split = [length for pair in zip(points, spec.supersample, strict=True) for length in pair]
    grouped = fine.reshape(batch, channels, *split, taps)
    grouped = grouped.permute(0, 1, *range(2, end, 2), *range(3, end, 2), end)
    return grouped.reshape(batch, channels, *points, math.prod(spec.supersample) * int(taps))


def _winner(labels: Tensor, weights: Tensor, unsigned: bool) -> Tensor:
    """Along the last axis, the label with the most weight, and the smallest of those that tie."""

    def votes(label: Tensor) -> Tensor:
        last = len(label.shape)
        return (labels.eq(label.unsqueeze(last)).to(weights.dtype) * weights).sum(last)

    best, *rivals = labels.unbind(-1)
    most = votes(best)
    for label in rivals:
        count, smaller = votes(label), label.lt(best)
        if unsigned:  # uint64 travels as int64, in which its upper half is negative
            smaller = smaller.eq(label.lt(0).eq(best.lt(0)))
        best = where(most.lt(count) | (most.eq(count) & smaller), label, best)
        most = most.maximum(count)
    return best
