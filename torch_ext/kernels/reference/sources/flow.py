"""A flow `(N, *points, D)` holds displacements in pixels from each point's own index."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.call.spec import Spec


def pixels(flow: Tensor, sizes: Sequence[int], points: Sequence[int], spec: Spec) -> list[Tensor]:
    axes = range(spec.rank)
    return [flow[..., spec.component(axis)] + own_index(flow, points, axis) for axis in axes]


def own_index(like: Tensor, points: Sequence[int], axis: int) -> Tensor:
    """Each point's index along `axis`, shaped to broadcast over `points`."""
    positions = torch.arange(points[axis], device=like.device).to(like.dtype)
    return positions.reshape(-1, *[1] * (len(points) - 1 - axis))
