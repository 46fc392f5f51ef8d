"""RoIAlign's weighted sums, for checked boxes `(K, 1 + 2 * D)`.

`whole` has no shape that depends on a value, so it compiles and exports. Eager calls, and those
with an adaptive ratio, take each image's boxes in pieces of like size.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext.call.spec import Spec
from torch_ext.dispatch.choice import prefer_huge_pages
from torch_ext.functional import grid_sample
from torch_ext.operations.weigh import spread, weigh
from torch_ext.recipes import bins
from torch_ext.recipes.bins import Pooling, Taps

PIECE = 2**20  # taps, unless the image has more pixels
TAPS_PER_PIXEL = 3  # a piece costs as much as this many taps for each pixel of its image


class Piece(NamedTuple):
    entry: int  # of the batch
    boxes: Tensor  # their rows
    grid: Tensor
    weights: Tensor


def whole(input: Tensor, boxes: Tensor, pooling: Pooling) -> Tensor:
    """The images are joined along their first axis. A box of no image gives NaN."""
    batch, _, *sizes = input.shape
    starts, steps = bins.lay_bins(boxes[:, 1:], pooling)
    # As whole pixels, which stay exact when their image's start is added.
    first, *others = (
        bins.on_pixels(bins.fixed_samples(starts[:, a], steps[:, a], count, n, pooling.ratio), n)
        for a, (count, n) in enumerate(zip(pooling.bins, sizes, strict=True))
    )
    index = boxes[:, :1, None].detach()
    exists = names_an_image(index, batch)
    above = torch.where(exists, index, 0.0).clamp(min=0).floor() * index.new_full((), sizes[0])
    first = Taps(first.places + above, torch.where(exists, first.shares, math.nan))
    grid, weights = bins.combined([first, *others])
    joined = input.transpose(0, 1).flatten(1, 2).unsqueeze(0)
    means = grid_sample(joined, grid, "nearest", coords="pixel", order="ij", weights=weights)
    return means.reshape(*means.shape[:2], *pooling.bins).contiguous()


def names_an_image(index: Tensor, batch: int) -> Tensor:
    """A fraction is cut off, as in torchvision."""
    return (index > -1) & (index < index.new_full((), batch))


def from_pieces(input: Tensor, boxes: Tensor, pooling: Pooling) -> Tensor:
    """In operations that have every derivative."""
    images, spec = input.split(1), _spec(pooling)
    # With no box, the result still depends on both.
    nothing = input.flatten()[:0].sum() + boxes[:0].sum().to(input.dtype)
    result = nothing.expand(len(boxes), input.shape[1], math.prod(pooling.bins))
    parts = [
        (each.boxes, weigh(images[each.entry], each.grid, each.weights, spec))
        for each in pieces(input.shape, boxes, pooling)
    ]
    if parts:
        rows, means = map(torch.cat, zip(*parts, strict=True))
        result = result.index_add(0, rows, means)
    return result.unflatten(2, pooling.bins).contiguous()


def in_pieces(input: Tensor, boxes: Tensor, pooling: Pooling) -> Tensor:
    """The same, in place."""
    result = _zeros(input, (len(boxes), input.shape[1], *pooling.bins))
    for entry, rows, grid, weights in pieces(input.shape, boxes, pooling):
        means = weigh(input[entry : entry + 1], grid, weights, _spec(pooling))
        result.flatten(2).index_add_(0, rows, means)
    return result


def adjoint(grad: Tensor, boxes: Tensor, shape: Sequence[int], pooling: Pooling) -> Tensor:
    """The gradient for an input of that `shape`."""
    result, grad = _zeros(grad, shape), grad.flatten(2)
    for entry, rows, grid, weights in pieces(shape, boxes, pooling):
        part = spread(grad.index_select(0, rows), grid, weights, (1, *shape[1:]), _spec(pooling))
        result[entry : entry + 1] += part
    return result


def pieces(shape: Sequence[int], boxes: Tensor, pooling: Pooling) -> Iterator[Piece]:
    sizes, count = shape[2:], math.prod(pooling.bins)
    starts, steps = bins.lay_bins(boxes[:, 1:], pooling)
    if pooling.ratio:
        make, keys = bins.fixed_samples, [[pooling.ratio] * len(boxes)] * len(sizes)
    else:
        make = bins.adaptive_pixels  # type: ignore[assignment]
        keys = [bins.adaptive_width(steps[:, a], n).tolist() for a, n in enumerate(sizes)]
    budget, spare = max(PIECE, math.prod(sizes)), TAPS_PER_PIXEL * math.prod(sizes) // count
    for entry, widths, members in _groups(boxes[:, 0].detach().long().tolist(), keys, spare):
        taps = count * math.prod(widths)
        for rows in torch.tensor(members, device=boxes.device).split(max(budget // taps, 1)):
            first, *others = (
                make(starts[rows, axis], steps[rows, axis], *each)
                for axis, each in enumerate(zip(pooling.bins, sizes, widths, strict=True))
            )
            # One box may have more taps than a piece.
            length = max(first.places.shape[2] * budget // taps, 1)
            for part in zip(*(each.split(length, 2) for each in first), strict=True):
                yield Piece(entry, rows, *bins.combined([Taps(*part), *others]))


def _groups(
    entries: Sequence[int], widths: Sequence[Sequence[int]], spare: int
) -> list[tuple[int, Sequence[int], list[int]]]:
    """Each group's image, its widths, and its boxes.

    Boxes join a group of wider ones as long as that wastes at most `spare` taps per bin in all.
    """
    alike: dict[tuple[int, ...], list[int]] = {}
    for row, key in enumerate(zip(entries, *widths, strict=True)):
        alike.setdefault(key, []).append(row)
    groups: list[tuple[int, Sequence[int], list[int]]] = []
    needed = 0
    for entry, *own in sorted(alike, key=lambda key: (key[0], math.prod(key[1:]))):
        rows = alike[(entry, *own)]
        needed += (taps := math.prod(own) * len(rows))
        if groups and groups[-1][0] == entry:
            both, members = list(map(max, own, groups[-1][1])), groups[-1][2]
            if math.prod(both) * (len(members) + len(rows)) - needed <= spare:
                groups[-1] = entry, both, members + rows
                continue
        groups.append((entry, own, rows))
        needed = taps
    return groups


def _spec(pooling: Pooling) -> Spec:
    rank = len(pooling.bins)
    mode = "linear" if pooling.ratio else "nearest"
    paddings: Any = ("border",) * rank
    return Spec(mode, paddings, False, "pixel", "ij", 0.0, (0,) * rank, channels_last=False)


def _zeros(like: Tensor, shape: Sequence[int]) -> Tensor:
    result = like.new_empty(shape)
    if result.is_cpu:
        prefer_huge_pages(result)
    return result.zero_()
