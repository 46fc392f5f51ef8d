"""What a backend provides. Each is a package with the functions of the two protocols here.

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
and `plan_slope` never sees "nearest". The fill is finite in `plan_slope` and wherever
`spec.derivative` is not all zeros, which it always is with a matrix for a source.

Only `plan_pull` sees integers, bools, "label", `spec.supersample` and a fill per channel, which is
then finite; and it never sees these with a derivative.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torch_ext.call.spec import Operand, Spec
from torch_ext.call.weighted import Level, Window

Launcher = Callable[..., Any]

# The bits that the launchers of a backend that `reports_oddities` return, as in csrc/enums.h.
ODD_COORDINATE = 1  # NaN, infinite or huge
ODD_GRADIENT = 2  # in a slope, a sample that is not finite at a point that reaches no pixel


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


class FusedKernels(Protocol):
    """What a backend also provides. The fallback leaves these to the reference.

    Each is launched with its inputs and then its results. A result that is None in the plan is None
    in the launch, and is not wanted. All tensors are floats, each of any type unless said.
    """

    def plan_weigh(
        self, spec: Spec, image: Operand, grid: Operand, weights: Operand, sums: Operand
    ) -> Launcher:
        """`sums[n, c, q] = Σ_k weights[n, q, k] * pull(image, grid)[n, c, q, k]`.

        The grid is `(N, Q, K, D)`, normalized or in pixels, and the sums have the image's type.
        """

    def plan_weigh_backward(self, spec: Spec, *operands: Operand | None) -> Launcher:
        """From `image, sums, grid, weights` to the gradients for the image, grid and weights.

        The image may be None if only its gradient is wanted, and so may the weights. The fill is
        finite, and the grid's gradient is never wanted for "nearest".
        """

    def plan_attend(
        self,
        levels: Sequence[Level],
        value: Operand,
        locations: Operand,
        weights: Operand,
        result: Operand,
    ) -> Launcher:
        """From `(N, S, H, C)`, `(N, Q, H, K, D)` and `(N, Q, H, K)` to `(N, Q, H, C)`, for H heads.

        K is the levels' points, one level after another. A level may have none.
        """

    def plan_attend_backward(self, levels: Sequence[Level], *operands: Operand | None) -> Launcher:
        """From `value, locations, weights` and the result's gradient to those three's gradients."""

    def plan_correlate(
        self, window: Window, queries: Operand, image: Operand, centres: Operand, result: Operand
    ) -> Launcher:
        """From `(N, C, Q)`, `(N, C, *spatial)` and `(N, Q, D)` to `(N, K, Q)`, for K offsets.

        The queries and the result have the image's type.
        """

    def plan_correlate_backward(self, window: Window, *operands: Operand | None) -> Launcher:
        """From `queries, image, centres` and the result's gradient to those three's gradients."""

    def plan_prefilter(self, spec: Spec, image: Operand, coefficients: Operand) -> Launcher:
        """The B-spline's coefficients, in float32 or float64, with a fill of 0."""
