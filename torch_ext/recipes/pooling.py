"""RoIAlign's weighted sums, `(K, C, *bins)`, for checked boxes `(K, 1 + 2 * D)`.

`whole` has no shape that depends on a value, so it compiles and exports. Eager calls, and those
with an adaptive ratio, take each image's boxes in pieces of like size.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import iadd

import torch
from torch import Tensor

from torch_ext.call.spec import FLOAT32_EXACT_PIXELS
from torch_ext.dispatch.choice import prefer_huge_pages
from torch_ext.dispatch.torch_private import is_plain
from torch_ext.functional import grid_sample
from torch_ext.operations.shaping import channels_last
from torch_ext.operations.weigh import spread, weigh
from torch_ext.recipes import bins
from torch_ext.recipes.bins import Pooling, Taps
from torch_ext.recipes.box_pieces import Piece, Plan


def whole(input: Tensor, boxes: Tensor, pooling: Pooling) -> Tensor:
    """The images are joined along their first axis. A box that cannot reach its own gives NaN."""
    batch, channels, *sizes = input.shape
    if isinstance(length := batch * sizes[0], int) and length > FLOAT32_EXACT_PIXELS:
        boxes = boxes.double()
    starts, steps = bins.lay_bins(boxes[:, 1:], pooling)
    # As whole pixels, which stay exact when their image's start is added.
    first, *others = (
        bins.on_pixels(bins.fixed_samples(starts[:, a], steps[:, a], count, n, pooling.ratio), n)
        for a, (count, n) in enumerate(zip(pooling.bins, sizes, strict=True))
    )
    index = boxes[:, :1, None].detach()
    exists = names_an_image(index, batch)
    height = index.new_full((), sizes[0])
    above = torch.where(exists, index, 0.0).clamp(min=0).floor() * height
    if boxes.dtype == torch.float32:  # an export's sizes may outgrow it
        exists = exists & (above <= FLOAT32_EXACT_PIXELS - height)
    first = Taps(first.places + above, torch.where(exists, first.shares, math.nan))
    grid, weights = bins.combined([first, *others])
    # A copy first, or else an export would ask whether its batch is 1.
    joined = input.transpose(0, 1).clone(memory_format=torch.contiguous_format).flatten(1, 2)[None]
    means = grid_sample(joined, grid, "nearest", coords="pixel", order="ij", weights=weights)
    return means.reshape(boxes.shape[0], channels, *pooling.bins).contiguous()


def names_an_image(index: Tensor, batch: int) -> Tensor:
    """A fraction is cut off, as in torchvision."""
    return (index > -1) & (index < index.new_full((), batch))


def from_pieces(input: Tensor, boxes: Tensor, pooling: Pooling) -> Tensor:
    """In operations that have every derivative."""
    plan, images = Plan(input.shape, boxes, pooling), input.split(1)
    # With no box, the result still depends on both.
    nothing = input[:0].sum() + boxes[:0].sum().to(input.dtype)
    result = nothing.expand(len(boxes), input.shape[1], math.prod(pooling.bins))
    parts = [
        (piece.rows, weigh(images[entry], *plan.taps(piece), plan.spec))
        for entry, pieces in plan.pieces.items()
        for piece in pieces
    ]
    if parts:
        result = result.index_add(0, *map(torch.cat, zip(*parts, strict=True)))
    return result.unflatten(2, pooling.bins).contiguous()


def in_pieces(input: Tensor, boxes: Tensor, pooling: Pooling) -> Tensor:
    """The same, in place. The result is no view, on which autograd would forbid some changes."""
    plan, shape = Plan(input.shape, boxes, pooling), (len(boxes), input.shape[1], *pooling.bins)
    result = None if plan.is_one_piece else _empty(input, shape)
    for entry, pieces in plan.pieces.items():
        image = input[entry : entry + 1]
        if len(pieces) > 1:  # the kernel would make this copy for each
            image = channels_last(image)
        for piece in pieces:
            means = weigh(image, *plan.taps(piece), plan.spec).unflatten(2, pooling.bins)
            if result is None:
                result = means.detach()
            elif piece.part.start:
                result.index_add_(0, piece.rows, means)
            else:
                result.index_copy_(0, piece.rows, means)
    assert result is not None
    return result


def adjoint(grad: Tensor, boxes: Tensor, shape: Sequence[int], pooling: Pooling) -> Tensor:
    """The gradient for an input of that `shape`."""
    plan, grad = Plan(shape, boxes, pooling), grad.reshape(*grad.shape[:2], math.prod(pooling.bins))

    def of_image(pieces: list[Piece]) -> Tensor:
        spec = plan.spec._replace(channels_last=len(pieces) > 1)
        parts = (spread(x.rows_of(grad), *plan.taps(x), (1, *shape[1:]), spec) for x in pieces)
        return reduce(iadd, parts)

    if shape[0] == len(plan.pieces) == 1:
        return of_image(plan.pieces[0]).contiguous()
    result = _empty(grad, shape)
    for entry in range(shape[0]):
        result[entry : entry + 1] = of_image(plan.pieces[entry]) if entry in plan.pieces else 0
    return result


def _empty(like: Tensor, shape: Sequence[int]) -> Tensor:
    result = like.new_empty(shape)
    if result.is_cpu and is_plain(result):
        prefer_huge_pages(result)
    return result
