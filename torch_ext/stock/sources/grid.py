"""A grid's pixel coordinates."""

from collections.abc import Sequence

from torch import Tensor

from torch_ext.call.spec import Padding, Spec, extent
from torch_ext.stock.primitives import Number, Size, at_least_one


def pixels(
    grid: Tensor, lengths: Sequence[Number], points: Sequence[Size], spec: Spec
) -> list[Tensor]:
    components = grid.unbind(-1)
    coordinates = [components[spec.component(axis)] for axis in range(spec.rank)]
    if spec.source != "normalized":
        return coordinates
    axes = zip(coordinates, lengths, spec.padding, strict=True)
    return [_unnormalize(x, length, padding, spec) for x, length, padding in axes]


def _unnormalize(x: Tensor, length: Number, padding: Padding, spec: Spec) -> Tensor:
    span = extent(length, spec.align_corners)
    if spec.align_corners and padding == "border":
        span = at_least_one(span)  # infinity times 0 would be NaN, and miss a lone pixel
    scaled = (x + 1) * (span / 2)
    return scaled if spec.align_corners else scaled - 0.5
