"""Pull and push: chooses the form, and does what lies around it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec
from torch_ext.stock import lowered, native
from torch_ext.stock.form import Capabilities, choose_form
from torch_ext.stock.primitives import Size, common_batch, concatenate, sort_last, where


def pull(
    image: Tensor, grid: Tensor, points: Sequence[Size], spec: Spec, runtime: Capabilities
) -> Tensor:
    """Samples `(N, C, *points)` of the image's type. Only a matrix needs to be told `points`."""
    if SOURCES[spec.source].per_point:
        points = grid.shape[1:-1]
    if spec.source == "homography":  # a divisor of zero makes a NaN from finite numbers
        runtime = runtime._replace(guard=True)
    form = choose_form(spec, image.dtype, grid.dtype, image.shape[2:], runtime)
    pixels, grid = image.to(form.values), grid.to(form.coordinates)
    if MODES[spec.mode].votes:
        labels, weights = ballots(pixels, grid, points, spec, runtime)
        if image.dtype == torch.uint64:  # it travels as int64, in which its upper half is negative
            return (_winner(labels + -(2**63), weights) + -(2**63)).to(image.dtype)
        return _winner(labels, weights).to(image.dtype)

    sample = native.pull if form.native else lowered.pull
    samples = sample(pixels, grid, spec.fine_points(points), spec, runtime)
    if spec.supersample:
        samples = samples.reshape(*samples.shape[:2], *spec.split_points(points))
        for axis in range(spec.rank):
            samples = samples.sum(3 + axis)
        samples = samples / float(math.prod(spec.supersample))
    if not image.dtype.is_floating_point and (spec.supersample or not MODES[spec.mode].rounds):
        limits = torch.iinfo(image.dtype)
        samples = samples.round().clamp(float(limits.min), float(limits.max))
    return samples.to(image.dtype)


def push(
    samples: Tensor, grid: Tensor, shape: Sequence[Size], spec: Spec, runtime: Capabilities
) -> Tensor:
    """An image of the samples' type. Only the spatial lengths at the end of `shape` are read."""
    shape = common_batch(samples.shape[0], grid.shape[0]), samples.shape[1], *shape[-spec.rank :]
    form = choose_form(spec, samples.dtype, grid.dtype, shape[2:], runtime)
    image = lowered.push(samples.to(form.values), grid.to(form.coordinates), shape, spec, runtime)
    return image.to(samples.dtype)


def ballots(
    image: Tensor, grid: Tensor, points: Sequence[Size], spec: Spec, runtime: Capabilities
) -> tuple[Tensor, Tensor]:
    """The labels that vote on each output, and their weights: both `(N, C, *points, T)`."""
    labels, weights = lowered.ballots(image, grid, spec.fine_points(points), spec, runtime)
    labels, weights = (_by_output(each, points, spec) for each in (labels, weights))
    return labels, weights.expand(*labels.shape)


def _by_output(fine: Tensor, points: Sequence[Size], spec: Spec) -> Tensor:
    """From `(N, C, *fine, T)` to `(N, C, *points, K * T)`, for K samples per output."""
    if not spec.supersample:
        return fine
    (batch, channels), taps, end = fine.shape[:2], 2**spec.rank, 1 + 2 * spec.rank
    grouped = fine.reshape(
        batch * channels, *spec.split_points(points), taps
    )  # TensorRT has 8 axes
    grouped = grouped.permute(0, *range(1, end, 2), *range(2, end, 2), end)
    return grouped.reshape(batch, channels, *points, math.prod(spec.supersample) * taps)


def _winner(labels: Tensor, weights: Tensor) -> Tensor:
    """Along the last axis, the label with the most weight, and the smallest of those that tie."""
    *outer, count = labels.shape
    last = len(outer)
    is_float = labels.dtype.is_floating_point
    keys, order = sort_last(_sortable(labels) if is_float else labels)
    # Equal labels are now neighbours, and each run of them adds its weights in one place.
    before = concatenate(keys.narrow(last, 0, 1), [keys.narrow(last, 0, count - 1)], last)
    same = keys.eq(before) if is_float else (keys - before).eq(0)
    starts = (~same).to(weights.dtype)  # TensorRT's CumSum takes only floats
    run = starts.cumsum(last).to(torch.int64)
    totals = weights.new_zeros(labels.shape).scatter_add(last, run, weights.gather(last, order))
    earlier = (totals.argmax(last, keepdim=True) - run).to(weights.dtype).clamp(0.0, 1.0)
    start = earlier.sum(last).to(torch.int64)  # of the heaviest run
    ordered = labels.gather(last, order) if is_float else keys
    return ordered.gather(last, start.unsqueeze(last)).reshape(*outer)


def _sortable(labels: Tensor) -> Tensor:
    """NaN as the largest label, which equals itself. Infinity makes room for it."""
    largest = torch.finfo(labels.dtype).max
    return where(labels.isnan(), math.inf, where(labels.eq(math.inf), largest, labels))
