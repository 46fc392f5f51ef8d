"""Runs where our own kernels cannot: torch's sampler if it gives our results, else the reference.

torch's sampler is given only ordinary coordinates, and the samples that are lost to the fill are
put right afterwards.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels import reference
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.fallback import aten
from torch_ext.kernels.reference.taps import lost_samples


def __getattr__(name: str) -> Any:
    """Every kernel that torch's sampler is no help with."""
    if not name.startswith("plan_"):
        raise AttributeError(name)
    return getattr(reference, name)


def variant() -> str:
    return "torch"


def plan_pull(spec: Spec, image: Operand, grid: Operand, samples: Operand) -> Launcher:
    def launch(image: Tensor, grid: Tensor, samples: Tensor) -> None:
        grid, lost = _guard(image, grid, spec)
        aten.pull(spec, image, grid, samples)
        if lost is not None:
            samples.copy_(torch.where(lost, samples.new_full((), spec.fill), samples))

    slow = reference.plan_pull(spec, image, grid, samples)
    return _or_else(launch, slow, scatters=False) if _keeps_results(spec, image, grid) else slow


def plan_push(spec: Spec, samples: Operand, grid: Operand, image: Operand) -> Launcher:
    def launch(samples: Tensor, grid: Tensor, image: Tensor) -> None:
        grid, lost = _guard(image, grid, spec)
        aten.push(spec, samples if lost is None else samples.masked_fill(lost, 0), grid, image)

    slow = reference.plan_push(spec, samples, grid, image)
    return _or_else(launch, slow, scatters=True) if _keeps_results(spec, image, grid) else slow


def plan_slope(
    spec: Spec,
    image: Operand,
    samples: Operand,
    grid: Operand,
    grid_grad: Operand,
    image_grad: Operand | None,
) -> Launcher:
    def launch(
        image: Tensor, samples: Tensor, grid: Tensor, grid_grad: Tensor, image_grad: Tensor | None
    ) -> None:
        grid, lost = _guard(image, grid, spec, samples)
        samples = samples if lost is None else samples.masked_fill(lost, 0)
        aten.slope(spec, image, samples, grid, grid_grad, image_grad)
        if lost is not None:
            grid_grad.masked_fill_(lost.movedim(1, -1), 0)

    slow = reference.plan_slope(spec, image, samples, grid, grid_grad, image_grad)
    return _or_else(launch, slow, scatters=True) if _keeps_results(spec, image, grid) else slow


def _keeps_results(spec: Spec, image: Operand, grid: Operand) -> bool:
    # With aligned corners an axis of one pixel has no outside, to which a coordinate could be sent.
    return aten.expresses(spec, image, grid) and not (spec.align_corners and 1 in image.shape[2:])


def _or_else(launch: Launcher, slow: Launcher, scatters: bool) -> Callable[..., None]:
    def either(*tensors: Tensor) -> None:
        if scatters and not tensors[0].is_cpu and torch.are_deterministic_algorithms_enabled():
            return slow(*tensors)
        try:
            launch(*tensors)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # some devices, such as MPS, lack a padding, a mode or the backward
            slow(*tensors)

    return either


def _guard(
    image: Tensor, grid: Tensor, spec: Spec, gradient: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """A grid that torch reads rightly, and the lost samples `(N, 1, *points)` if they matter."""
    if spec.like_torch and not grid.is_cpu:  # `patch()` wants what torch makes of any grid
        return grid, None
    if grid.is_cpu:  # elsewhere, looking first would wait for the device
        low, high = grid.aminmax()
        if -aten.FAR <= low <= high <= aten.FAR and (gradient is None or aten.is_finite(gradient)):
            return grid, None
    points = grid.shape[1:-1]
    lost = lost_samples(grid, image.shape[2:], points, image.dtype, spec).unflatten(2, points)
    if spec.padding[0] == "reflection":
        grid = torch.where(grid.abs() > aten.FAR, grid.fmod(aten.REFLECTION_PERIOD), grid)
    return grid.nan_to_num(0).clamp(-aten.FAR, aten.FAR), lost
