"""What a backend provides. Each is a package with these four functions.

A plan is made once from `Operand`s and cached. It returns a launcher, which is called from any
thread with tensors of just those shapes, strides, types and device, in the plan's order.

Operands, with D = 1, 2 or 3 and one to three point axes:

- `image`, `image_grad`: `(N or 1, C, *spatial)`. A batch of 1 is shared by all N: it is read by
  every one of them, and a scatter sums over them.
- `samples`: `(N, C, *points)`, of the image's dtype.
- `grid`: `(N or 1, *points, D)`, or theta `(N or 1, D, D + 1)`, of any float dtype.
- `grid_grad`: of the grid's shape and dtype. Where it is asked for, the grid's batch is N.

Operands that are read have any strides, zero included. Those that are written are dense, in some
order of their axes, and arrive uninitialized. No operand is empty, the spec never `vanishes`,
`plan_slope` never sees "nearest", and only `plan_pull` with "nearest" sees integers or bools.
The fill is finite in `plan_slope` and wherever `spec.derivative` is not all zeros, and with the
"affine" source `spec.derivative` is always all zeros.
"""

from collections.abc import Callable
from typing import Protocol

from torch_ext.call.spec import Operand, Spec

Launcher = Callable[..., None]


class Backend(Protocol):
    def variant(self) -> str:
        """What `backends()` shows, such as "avx2"."""

    def plan_pull(self, spec: Spec, image: Operand, grid: Operand, samples: Operand) -> Launcher:
        """`launch(image, grid, samples)` gathers into `samples`."""

    def plan_push(self, spec: Spec, samples: Operand, grid: Operand, image: Operand) -> Launcher:
        """`launch(samples, grid, image)` scatters into `image`: pull's adjoint, with no fill."""

    def plan_slope(
        self,
        spec: Spec,
        image: Operand,
        samples: Operand,
        grid: Operand,
        grid_grad: Operand,
        image_grad: Operand | None,
    ) -> Launcher:
        """`launch(image, samples, grid, grid_grad, image_grad)` is the backward of pull.

        It writes the gradient of `(pull(image, grid) * samples).sum()` for the grid and, in the
        same pass, `push(samples, grid)` into `image_grad` unless that is None.
        """
