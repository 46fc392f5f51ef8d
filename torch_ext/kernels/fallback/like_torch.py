"""A backend for `patch()`: NaN shows where torch would show it, so a diverged network is seen.

Our kernels give the fill for a NaN coordinate. What torch gives depends on the device, the rank,
the mode and the padding. On the CPU, a call that holds such a number is therefore handed to torch.
Looking first would make a GPU wait, so there the NaN is added afterwards.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torch_ext.call.spec import Operand, Spec, widened
from torch_ext.kernels.backend import Backend, Launcher
from torch_ext.kernels.fallback import aten


def like_torch(backend: Backend, spec: Spec, image: Operand, grid: Operand) -> Backend:
    if not spec.like_torch or not aten.expresses(spec, image, grid):
        return backend
    if image.device.type == "cpu":
        return OnTheCpu(backend)
    # torch's CUDA kernel moves a NaN coordinate outside the image, but for cubic. It leaves these
    # other options to cuDNN, which promises nothing.
    cudnn = (spec.mode, spec.padding, spec.align_corners) == ("linear", ("constant",) * 2, True)
    return OnTheGpu(backend) if cudnn or spec.mode == "cubic" else backend


class OnTheCpu(NamedTuple):
    fast: Backend

    def variant(self) -> str:
        return self.fast.variant()

    def plan_pull(self, spec: Spec, *operands: Operand) -> Launcher:
        fast = self.fast.plan_pull(spec, *operands)

        def launch(image: Tensor, grid: Tensor, samples: Tensor) -> None:
            if _is_ordinary(grid):
                return fast(image, grid, samples)
            aten.pull(spec, image, grid, samples)

        return launch

    def plan_push(self, spec: Spec, *operands: Operand) -> Launcher:
        fast = self.fast.plan_push(spec, *operands)

        def launch(samples: Tensor, grid: Tensor, image: Tensor) -> None:
            if _is_ordinary(grid):
                return fast(samples, grid, image)
            aten.push(spec, samples, _safe_for_backward(spec, image, grid), image)

        return launch

    def plan_slope(self, spec: Spec, *operands: Operand | None) -> Launcher:
        fast = self.fast.plan_slope(spec, *operands)  # type: ignore[arg-type]
        # In 2-D torch multiplies an outside point's slope of 0 by the gradient, even by a NaN.
        any_gradient = spec.padding != ("constant",) * 2

        def launch(image: Tensor, samples: Tensor, grid: Tensor, *grads: Tensor) -> None:
            if _is_ordinary(grid) and (any_gradient or aten.is_finite(samples)):
                return fast(image, samples, grid, *grads)
            aten.slope(spec, image, samples, _safe_for_backward(spec, image, grid), *grads)

        return launch


class OnTheGpu(NamedTuple):
    fast: Backend

    def variant(self) -> str:
        return self.fast.variant()

    def plan_pull(self, spec: Spec, *operands: Operand) -> Launcher:
        fast = self.fast.plan_pull(spec, *operands)

        def launch(image: Tensor, grid: Tensor, samples: Tensor) -> None:
            fast(image, grid, samples)
            samples.add_(_nan_unless_finite(grid).unsqueeze(1))

        return launch

    def plan_push(self, spec: Spec, *operands: Operand) -> Launcher:
        return self.fast.plan_push(spec, *operands)

    def plan_slope(self, spec: Spec, *operands: Operand | None) -> Launcher:
        fast = self.fast.plan_slope(spec, *operands)  # type: ignore[arg-type]

        def launch(image: Tensor, samples: Tensor, grid: Tensor, *grads: Tensor) -> None:
            fast(image, samples, grid, *grads)
            grads[0].add_(_nan_unless_finite(grid).unsqueeze(-1))

        return launch


def _is_ordinary(grid: Tensor) -> bool:
    """Squares overflow well before a coordinate does when it is scaled to pixels."""
    return math.isfinite(torch.linalg.vector_norm(grid, dtype=widened(grid.dtype)))


def _safe_for_backward(spec: Spec, image: Tensor, grid: Tensor) -> Tensor:
    """torch's 2-D linear backward crashes on a NaN that its forward took for the first pixel."""
    if spec.mode != "linear" or spec.padding[0] == "constant" or spec.rank == 3:
        return grid
    if spec.padding[0] == "border":
        return grid.nan_to_num(-1).clamp(-aten.FAR, aten.FAR)
    in_pixels = grid.to(widened(grid.dtype)) * max(image.shape[2:])
    return torch.where(in_pixels.isfinite(), grid, -1)


def _nan_unless_finite(grid: Tensor) -> Tensor:
    return (grid * 0).sum(-1)
