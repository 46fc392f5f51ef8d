"""The pixel coordinates of a matrix or a homography."""

import math
from collections.abc import Sequence

from torch import Tensor

from torch_ext.call.spec import Spec
from torch_ext.stock.primitives import Number, Size, where
from torch_ext.stock.sources.flow import own_index


def pixels(
    matrix: Tensor, lengths: Sequence[Number], points: Sequence[Size], spec: Spec
) -> list[Tensor]:
    width = spec.rank + 1
    height = width if spec.source == "homography" else spec.rank
    entries = matrix.reshape(matrix.shape[0], *[1] * spec.rank, height * width).unbind(-1)
    rows = []
    for start in range(0, height * width, width):
        x = entries[start + spec.rank]
        for axis, k in enumerate(spec.samples_per_axis):
            step = entries[start + spec.component(axis)] / float(k)
            x = x + step * (own_index(matrix, points, axis) + (1 - k) / 2)
        rows.append(x)
    if height > spec.rank:
        divisor = where(rows[-1].eq(0), math.nan, rows[-1])
        rows = [row / divisor for row in rows[:-1]]
    return [rows[spec.component(axis)] for axis in range(spec.rank)]
