"""A backend for `patch()`: NaN shows where torch would show it, so a diverged network is seen.

Our kernels give the fill for a NaN coordinate. What torch gives depends on the device, the rank,
the mode and the padding. On the CPU, torch therefore runs a call again in which the kernels met
such a number. Asking would make a GPU wait, so the Triton kernels follow torch's rules themselves.
"""

import math
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext.call.spec import Operand, Spec, widened
from torch_ext.kernels.backend import ODD_COORDINATE, ODD_GRADIENT, Backend, Launcher
from torch_ext.kernels.fallback import aten

CUDNN_CHANNELS = 1024

last_pull = threading.local()  # `was_torchs` tells the patch's tally of a call that was handed on


def like_torch(backend: Backend, spec: Spec, image: Operand, grid: Operand) -> Backend:
    if not spec.like_torch:
        return backend
    is_torchs = aten.expresses(spec, image, grid)
    if getattr(backend, "follows_torch", False):
        # Where cuDNN leaves its options to torch's own kernel, that loses the samples that we do.
        as_we_do = has_cudnns_options(spec) and not _suits_cudnn(image, grid)
        return InTheKernel(backend, is_torchs and not as_we_do)
    return TorchIfOdd(backend) if is_torchs else backend


class TorchIfOdd(NamedTuple):
    fast: Backend

    def variant(self) -> str:
        return self.fast.variant()

    def plan_pull(self, spec: Spec, *operands: Operand) -> Launcher:
        fast = self._reporting(self.fast.plan_pull(spec, *operands), grid=1)

        def launch(image: Tensor, grid: Tensor, samples: Tensor) -> None:
            if fast(image, grid, samples):
                last_pull.was_torchs = True
                aten.pull(spec, image, grid, samples)

        return launch

    def plan_push(self, spec: Spec, *operands: Operand) -> Launcher:
        fast = self._reporting(self.fast.plan_push(spec, *operands), grid=1)

        def launch(samples: Tensor, grid: Tensor, image: Tensor) -> None:
            if fast(samples, grid, image):
                aten.push(spec, samples, _safe_for_backward(spec, image, grid), image)

        return launch

    def plan_slope(self, spec: Spec, *operands: Any) -> Launcher:
        fast = self._reporting(self.fast.plan_slope(spec, *operands), grid=2, gradient=1)
        # In 2-D torch multiplies an outside point's slope of 0 by the gradient, even by a NaN.
        matters = ODD_COORDINATE | ODD_GRADIENT * (spec.padding == ("constant",) * 2)

        def launch(image: Tensor, samples: Tensor, grid: Tensor, *grads: Tensor) -> None:
            if fast(image, samples, grid, *grads) & matters:
                aten.slope(spec, image, samples, _safe_for_backward(spec, image, grid), *grads)

        return launch

    def _reporting(self, launch: Launcher, grid: int, gradient: int | None = None) -> Launcher:
        """For a backend that does not report, looks at the tensors in these places."""

        def looking(*tensors: Tensor) -> int:
            launch(*tensors)
            is_finite = gradient is None or aten.is_finite(tensors[gradient])
            return ODD_COORDINATE * (not _is_ordinary(tensors[grid])) | ODD_GRADIENT * (
                not is_finite
            )

        return launch if getattr(self.fast, "reports_oddities", False) else looking


class InTheKernel(NamedTuple):
    """Passes `Spec.like_torch` on to a backend that heeds it, where torch's rules differ."""

    fast: Backend
    differs: bool

    def variant(self) -> str:
        return self.fast.variant()

    def plan_pull(self, spec: Spec, *operands: Operand) -> Launcher:
        return self._plan(self.fast.plan_pull, spec, operands)

    def plan_push(self, spec: Spec, *operands: Operand) -> Launcher:
        return self._plan(self.fast.plan_push, spec, operands)

    def plan_slope(self, spec: Spec, *operands: Operand | None) -> Launcher:
        return self._plan(self.fast.plan_slope, spec, operands)

    def _plan(self, plan: Callable[..., Launcher], spec: Spec, operands: Any) -> Launcher:
        launcher = cache(lambda differs: plan(spec._replace(like_torch=differs), *operands))
        if not (self.differs and has_cudnns_options(spec)):
            return launcher(self.differs)
        launcher(torch.backends.cudnn.enabled)  # prove it now; a plan outlives this switch
        return lambda *tensors: launcher(torch.backends.cudnn.enabled)(*tensors)


def has_cudnns_options(spec: Spec) -> bool:
    return (spec.mode, spec.padding, spec.align_corners) == ("linear", ("constant",) * 2, True)


def _suits_cudnn(image: Operand, grid: Operand) -> bool:
    """torch's `cond_cudnn_grid_sampler`, but for the user's switch."""
    return (
        torch.backends.cudnn.is_available()
        and {image.dtype, grid.dtype} <= {torch.float16, torch.float32, torch.float64}
        and all(max(math.prod(each.shape), each.span - 1) < 2**31 - 1 for each in (image, grid))
        and image.shape[1] <= CUDNN_CHANNELS
    )


def _is_ordinary(grid: Tensor) -> bool:
    """Squares overflow well before a coordinate does when it is scaled to pixels."""
    return math.isfinite(torch.linalg.vector_norm(grid, dtype=widened(grid.dtype)))


def _safe_for_backward(spec: Spec, image: Tensor, grid: Tensor) -> Tensor:
    """On the CPU, torch's 2-D linear backward crashes on a NaN that it took for the first pixel."""
    if not grid.is_cpu or spec.mode != "linear" or spec.padding[0] == "constant" or spec.rank == 3:
        return grid
    if spec.padding[0] == "border":
        return grid.nan_to_num(-1).clamp(-aten.FAR, aten.FAR)
    in_pixels = grid.to(widened(grid.dtype)) * max(image.shape[2:])
    return torch.where(in_pixels.isfinite(), grid, -1)
