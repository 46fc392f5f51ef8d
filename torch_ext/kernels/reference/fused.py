"""Deformable attention and the correlation lookup, written in the weighted family.

The family comes as an argument. With the reference's kernels this defines the two calls. With the
differentiable ops it gives their derivatives of any order.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_ext.call.spec import Spec, coordinate_dtype, widened
from torch_ext.call.weighted import Level, Window, level_spec


class Family(NamedTuple):
    weigh: Callable[[Spec, Tensor, Tensor, Tensor], Tensor]  # of the image, grid and weights
    dot: Callable[[Spec, Tensor, Tensor, Tensor], Tensor]  # of the image, sums and grid
    backward: Callable[[Spec, Tensor, Tensor, Tensor, Tensor], Sequence[Tensor]]  # of all four


def attend(
    family: Family, levels: Sequence[Level], value: Tensor, locations: Tensor, weights: Tensor
) -> list[Tensor]:
    parts = [family.weigh(*each) for each, _ in _levels(levels, value, locations, weights)]
    return [_heads_last(sum(parts[1:], parts[0]), value).to(value.dtype)]


def attend_backward(
    family: Family,
    levels: Sequence[Level],
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad: Tensor,
) -> list[Tensor]:
    def per_query(tensor: Tensor) -> Tensor:
        return tensor.unflatten(0, (value.shape[0], value.shape[2])).transpose(1, 2)

    sums = _heads_first(grad.to(widened(grad.dtype)))
    of_value, of_locations, of_weights = [], [], []
    for (spec, image, grid, shares), lengths in _levels(levels, value, locations, weights):
        image_grad, grid_grad, shares_grad = family.backward(spec, image, sums, grid, shares)
        of_value.append(_heads_last(image_grad.flatten(2), value))
        of_locations.append(per_query(grid_grad * lengths))
        of_weights.append(per_query(shares_grad))
    return [
        torch.cat(of_value, 1).to(value.dtype),
        torch.cat(of_locations, 3).to(locations.dtype),
        torch.cat(of_weights, 3).to(weights.dtype),
    ]


def _levels(
    levels: Sequence[Level], value: Tensor, locations: Tensor, weights: Tensor
) -> Iterator[tuple[tuple[Spec, Tensor, Tensor, Tensor], Tensor]]:
    """Per level: the arguments of `weigh`, with heads in the batch, and its lengths, x first."""
    spec, points = level_spec(len(levels[0].sizes)), [level.points for level in levels]
    images = value.split([math.prod(level.sizes) for level in levels], 1)
    grids, shares = (x.transpose(1, 2).flatten(0, 1).split(points, 2) for x in (locations, weights))
    for level, image, grid, share in zip(levels, images, grids, shares, strict=True):
        real = coordinate_dtype(spec, value.dtype, grid.dtype, level.sizes)
        lengths = torch.stack([grid.new_full((), n, dtype=real) for n in reversed(level.sizes)])
        image = _heads_first(image.to(widened(image.dtype))).unflatten(2, level.sizes)
        yield (spec, image, grid.to(real) * lengths - 0.5, share), lengths


def _heads_first(tensor: Tensor) -> Tensor:
    """From `(N, S, heads, C)` to `(N * heads, C, S)`."""
    return tensor.permute(0, 2, 3, 1).flatten(0, 1)


def _heads_last(tensor: Tensor, value: Tensor) -> Tensor:
    return tensor.unflatten(0, (value.shape[0], value.shape[2])).permute(0, 3, 1, 2).contiguous()


def correlate(
    family: Family, window: Window, queries: Tensor, image: Tensor, centres: Tensor
) -> list[Tensor]:
    dots = family.dot(window.spec, image, queries, _window_grid(window, image, centres))
    return [dots.transpose(1, 2).contiguous().to(image.dtype)]


def correlate_backward(
    family: Family, window: Window, queries: Tensor, image: Tensor, centres: Tensor, grad: Tensor
) -> list[Tensor]:
    grid, weights = _window_grid(window, image, centres), grad.transpose(1, 2)
    image_grad, grid_grad, _ = family.backward(window.spec, image, queries, grid, weights)
    queries_grad = family.weigh(window.spec, image, grid, weights)
    return [queries_grad, image_grad, grid_grad.sum(2).to(centres.dtype)]


def _window_grid(window: Window, image: Tensor, centres: Tensor) -> Tensor:
    """Each centre plus each whole offset: `(N, Q, K, D)`."""
    spec = window.spec
    centres = centres.to(coordinate_dtype(spec, image.dtype, centres.dtype, image.shape[2:]))
    steps = [torch.arange(-radius, radius + 1, device=centres.device) for radius in window.radius]
    per_axis = torch.meshgrid(*steps, indexing="ij")
    offsets = torch.stack(
        [per_axis[spec.component(each)].flatten() for each in range(spec.rank)], -1
    )
    return centres.unsqueeze(2) + offsets
