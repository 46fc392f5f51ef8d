"""Theta's pixel coordinates, and its normalized ones."""

from collections.abc import Sequence

from torch import Tensor

from torch_ext.call.spec import Spec, extent, widened
from torch_ext.stock.primitives import Number, Size, as_number, at_least_one, stack_last
from torch_ext.stock.sources.flow import own_index


def pixels(
    theta: Tensor, lengths: Sequence[Number], points: Sequence[Size], spec: Spec
) -> list[Tensor]:
    spans = [extent(length, spec.align_corners) for length in reversed(lengths)]
    centres = [(length - 1) / 2 for length in reversed(lengths)]
    return _affine(theta, spans, centres, points, spec.align_corners)[::-1]


def affine_grid(theta: Tensor, points: Sequence[Size], align_corners: bool) -> Tensor:
    """`F.affine_grid` for spatial sizes `points` that need not be fixed."""
    wide = theta.to(widened(theta.dtype))
    spans, centres = [2.0] * len(points), [0.0] * len(points)
    return stack_last(*_affine(wide, spans, centres, points, align_corners)).to(theta.dtype)


def _affine(
    theta: Tensor,
    spans: Sequence[Number],
    centres: Sequence[Number],
    points: Sequence[Size],
    align_corners: bool,
) -> list[Tensor]:
    """Per row of theta, its coordinate in units where -1..1 is `span` long around `centre`."""
    rank = len(points)
    counts = [as_number(count, theta) for count in points]
    offsets = [own_index(theta, points, axis) - (counts[axis] - 1) / 2 for axis in range(rank)]
    entries = theta.reshape(theta.shape[0], *[1] * rank, rank * (rank + 1)).unbind(-1)
    components = []
    for row, (span, centre) in enumerate(zip(spans, centres, strict=True)):
        *slopes, shift = entries[row * (rank + 1) : (row + 1) * (rank + 1)]
        x = shift * (span / 2) + centre
        for slope, count, offset in zip(reversed(slopes), counts, offsets, strict=True):
            x = x + slope * (span / at_least_one(extent(count, align_corners))) * offset
        components.append(x)
    return components
