"""From a source's operand to pixel coordinates, in which integers are pixel centres.

Each file has `pixels(operand, sizes, points, spec)`, which returns one `(N, *points)` tensor per
axis of an image of spatial `sizes`. A source with a vector per point needs no more: its derivative
is `Spec.pixels_per_unit`, which the taps apply. A matrix also has, in differentiable torch:

- `tangent(matrix, change, ...)`: how `pixels` changes with the matrix;
- `adjoint(matrix, gradient, ...)`: a gradient for `pixels`, carried back to the matrix;
- `LINEAR`: whether these two are the same for every value of the matrix. If not, it also has
  `adjoint_tangent(matrix, change, gradient, ...)`: how `adjoint` changes with the matrix.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec
from torch_ext.kernels.reference.sources import flow, grid, matrix, theta

_FILES = {"grid": grid, "flow": flow, "theta": theta, "matrix": matrix}


def source_of(spec: Spec) -> Any:
    return _FILES[SOURCES[spec.source].name]


def as_grid(coordinates: Sequence[Tensor], spec: Spec) -> Tensor:
    """One tensor per axis, as the `(N, *points, D)` operand of the source "pixel"."""
    return torch.stack([coordinates[spec.component(each)] for each in range(spec.rank)], -1)
