"""The weighted family: the derivatives of `T = Σ weights[q, k] · sums[c, q] · samples[c, q, k]`.

The samples are `pull(image, grid)`. They are made for a block of k at a time, and never kept.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from torch_ext.call.spec import Spec, widened
from torch_ext.kernels.reference.pull import pull_flat
from torch_ext.kernels.reference.push import add_into

BLOCK = 2**14  # points, unless the queries alone are more


def weigh(spec: Spec, image: Tensor, grid: Tensor, weights: Tensor) -> list[Tensor]:
    """T's derivative by the sums, `(N, C, Q)`."""
    total = image.new_zeros((), dtype=widened(image.dtype))
    for points, shares in _blocks(grid, weights):
        samples, _ = pull_flat(image, points, points.shape[1:3], spec)
        total = total + _times(shares, samples.unflatten(2, points.shape[1:3])).sum(3)
    return [total]


def weigh_backward(
    spec: Spec,
    image: Tensor | None,
    sums: Tensor,
    grid: Tensor,
    weights: Tensor | None,
    image_grad: Tensor | None,
    grid_grad: Tensor | None,
    weights_grad: Tensor | None,
) -> None:
    """Writes T's derivatives by the image, the grid and the weights, where these are not None."""
    sums = sums.to(widened(sums.dtype))
    if image_grad is not None and weights is not None:
        total = sums.new_zeros(image_grad.shape)
        for points, shares in _blocks(grid, weights):
            add_into(total, _times(shares, sums.unsqueeze(3)), points, spec)
        image_grad.copy_(total)
    if grid_grad is not None and image is not None and weights is not None:
        for axis in range(spec.rank):
            rates = dots(spec.differentiated(axis), image, sums, grid)
            grid_grad[..., spec.component(axis)] = _times(weights, rates)
    if weights_grad is not None and image is not None:
        weights_grad.copy_(dots(spec, image, sums, grid))


def dots(spec: Spec, image: Tensor, sums: Tensor, grid: Tensor) -> Tensor:
    """Each sample times its query's sums, added over the channels: `(N, Q, K)`."""
    columns = []
    for points in grid.split(_block_length(grid), 2):
        pulled = pull_flat(image, points, points.shape[1:3], spec)
        samples, lost = (each.unflatten(2, points.shape[1:3]) for each in pulled)
        products = samples * sums.to(samples.dtype).unsqueeze(3)
        columns.append((products.masked_fill(lost, 0) if any(spec.derivative) else products).sum(1))
    return torch.cat(columns, 2)


def _blocks(grid: Tensor, weights: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each block's points `(N, Q, k, D)` and weights `(N, 1, Q, k)`."""
    length = _block_length(grid)
    return zip(grid.split(length, 2), weights.unsqueeze(1).split(length, 3), strict=True)


def _block_length(grid: Tensor) -> int:
    return max(BLOCK // (grid.shape[0] * grid.shape[1]), 1)


def _times(weights: Tensor, values: Tensor) -> Tensor:
    """A weight of zero adds nothing, even to a NaN."""
    return torch.where(weights == 0, 0, weights.to(values.dtype) * values)
