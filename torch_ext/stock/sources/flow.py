"""A flow's pixel coordinates."""

from collections.abc import Sequence

from torch import Tensor

from torch_ext.call.spec import Spec
from torch_ext.stock.primitives import Number, Size, positions
from torch_ext.stock.sources import grid


def pixels(
    flow: Tensor, lengths: Sequence[Number], points: Sequence[Size], spec: Spec
) -> list[Tensor]:
    moves = grid.pixels(flow, lengths, points, spec)
    return [move + own_index(flow, points, axis) for axis, move in enumerate(moves)]


def own_index(like: Tensor, points: Sequence[Size], axis: int) -> Tensor:
    """Each point's index along `axis`, shaped to broadcast over `points`."""
    return positions(like, points[axis]).reshape(points[axis], *[1] * (len(points) - 1 - axis))
