"""From a source's operand to pixel coordinates, rounding as the kernels do."""

from collections.abc import Sequence

from torch import Tensor

from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec
from torch_ext.stock.primitives import Size, as_number
from torch_ext.stock.sources import flow, grid, matrix, theta

_PIXELS = {"grid": grid.pixels, "flow": flow.pixels, "theta": theta.pixels, "matrix": matrix.pixels}


def pixel_coordinates(
    operand: Tensor, sizes: Sequence[Size], points: Sequence[Size], spec: Spec
) -> list[Tensor]:
    """One `(N, *points)` tensor per axis of an image of spatial `sizes`."""
    lengths = [as_number(size, operand) for size in sizes]
    return _PIXELS[SOURCES[spec.source].name](operand, lengths, points, spec)
