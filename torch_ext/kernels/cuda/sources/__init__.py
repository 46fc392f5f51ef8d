"""From a source's operand to pixel coordinates, and from their slopes to its gradient.

Each file has, for planning:

- `layout(spec, steps, last)`: the two tuples of `GridStrides`, from the strides of the operand's
  middle axes and of its last one;
- `constants(spec, axis, size, points)`: the `gain` and the `terms` of an `Axis`;
- `example(spec, noise)`: an operand for `proof.py` that mostly hits the image, from noise in -1..1.

And in Triton:

- `pixel(grid, job, axis, points)`: where the points lie along an axis; integers are pixel centres;
- `adjoint(gradient, strides, grid, job, points, slopes)`: stores the gradient, given the slopes
  along each axis. For a matrix, each program stores one of its own, and `slope.py` adds them up.

`window.py` serves the correlation alone, and is no row of `call/sources.py`.
"""

from typing import Any

from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec
from torch_ext.kernels.cuda.sources import flow, grid, matrix, theta

_FILES = {"grid": grid, "flow": flow, "theta": theta, "matrix": matrix}


def source_of(spec: Spec) -> Any:
    return _FILES[SOURCES[spec.source].name]
