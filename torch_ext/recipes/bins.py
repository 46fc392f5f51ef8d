"""Where each bin of a box reads the image, and each place's share in the bin's mean.

A bin's samples lie on a lattice, so its weights are a product of one short list per axis. The
edge rules of RoIAlign are applied to those lists, and the kernels need not know them.
"""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

import torch
from torch import Tensor


class Pooling(NamedTuple):
    bins: Sequence[int]  # per axis
    scale: float
    ratio: int  # the samples per bin along each axis, or 0 for about one per pixel
    aligned: bool


class Taps(NamedTuple):
    """Along one axis. Each is `(boxes, bins, taps)`."""

    places: Tensor  # in pixels
    shares: Tensor


def lay_bins(corners: Tensor, pooling: Pooling) -> tuple[Tensor, Tensor]:
    """From `(K, 2 * D)`, x first, to each box's start and its bins' length: `(K, D)`, by axis."""
    rank = len(pooling.bins)
    corners = corners * pooling.scale - (0.5 if pooling.aligned else 0.0)
    starts, ends = corners[:, :rank].flip(1), corners[:, rank:].flip(1)
    lengths = ends - starts if pooling.aligned else (ends - starts).clamp(min=1)
    # A GPU divides by a Python number inexactly, which could add a sample to a bin.
    return starts, lengths / torch.stack([lengths.new_full((), count) for count in pooling.bins])


def fixed_samples(start: Tensor, step: Tensor, bins: int, size: int, ratio: int) -> Taps:
    """A bin's `ratio` linear samples. `start` and `step` are `(K,)`."""
    edges, step = _edges(start, step, bins)
    return _clamped(edges + (_counting(ratio, start) + 0.5) * step / ratio, size, 1 / ratio)


def adaptive_pixels(start: Tensor, step: Tensor, bins: int, size: int, width: int) -> Taps:
    """A bin's shares in `width` whole pixels, which are at least `adaptive_width`.

    The samples are at most a pixel apart, so their taps are joined. Only those near the image are
    made, so the work for a huge box is bounded.
    """
    edges, step = _edges(start, step, bins)
    count = _sample_count(step)
    gap = (step.detach() / count).clamp(min=0.5)  # a lone sample's does not matter
    skipped = ((-2 - edges.detach()) / gap - 1).floor().clamp(min=0)
    index = skipped + _counting(width - 1 if width < size else 2 * size + 8, start)
    used = (index < count) & (step > 0)
    samples = _clamped(edges + (index + 0.5) * step / count, size, used / count)
    pixels, shares = on_pixels(samples, size)
    first = pixels[..., :1].clamp(max=size - width)
    places = (pixels - first).clamp(0, width - 1).long()
    joined = shares.new_zeros(*shares.shape[:2], width).scatter_add(2, places, shares)
    return Taps(first + _counting(width, start), joined)


def adaptive_width(step: Tensor, size: int) -> Tensor:
    """The most pixels under one bin of each box."""
    return (_sample_count(step) + 1).clamp(max=size).long()


def on_pixels(samples: Taps, size: int) -> Taps:
    """Each linear sample as the two whole pixels that it reads."""
    x, share = samples
    low = x.detach().floor()
    pixels = torch.cat([low, torch.minimum(low + 1, x.new_full((), size - 1))], 2)
    return Taps(pixels, torch.cat([(low + 1 - x) * share, (x - low) * share], 2))


def combined(axes: Sequence[Taps]) -> tuple[Tensor, Tensor]:
    """The grid `(K, bins, taps, D)` and the weights `(K, bins, taps)`, over all the axes."""
    rank, places, shares = len(axes), [], []
    for axis, own in enumerate(axes):
        shape = [own.places.shape[0], *[1] * (2 * rank)]
        shape[1 + axis], shape[1 + rank + axis] = own.places.shape[1:]
        places.append(own.places.reshape(shape))
        shares.append(own.shares.reshape(shape))
    weights = reduce(mul, shares)
    grid = torch.stack([each.expand_as(weights) for each in places])
    # With every length given, since ONNX cannot infer one beside a length of 0.
    bins, taps = (reduce(mul, weights.shape[i : i + rank]) for i in (1, 1 + rank))
    flat = weights.shape[0], bins, taps
    return grid.reshape(rank, *flat).permute(1, 2, 3, 0), weights.reshape(flat)


def _sample_count(step: Tensor) -> Tensor:
    return step.detach().nan_to_num(0).ceil().clamp(min=1)


def _edges(start: Tensor, step: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """Where each bin begins, `(K, bins, 1)`, and the step `(K, 1, 1)`."""
    step = step[:, None, None]
    return start[:, None, None] + _counting(bins, start)[:, None] * step, step


def _clamped(x: Tensor, size: int, share: Tensor | float) -> Taps:
    """A sample up to one pixel outside is clamped, and one farther out, or at NaN, adds nothing."""
    last = x.new_full((), size - 1)
    inside = (x >= -1) & (x <= last + 1)
    x = torch.where(x > 0, torch.where(x < last, x, last), 0.0)
    return Taps(x, inside.to(x.dtype) * share)


def _counting(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device).to(like.dtype)
