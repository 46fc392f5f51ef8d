"""The kernels in plain torch, for any device: the definition that the fast backends follow."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.spec import Operand, Spec, widened
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.reference import fused, weighted
from torch_ext.kernels.reference.prefilter import prefilter as _prefilter
from torch_ext.kernels.reference.pull import pull as _pull
from torch_ext.kernels.reference.push import push as _push
from torch_ext.kernels.reference.slope import slope as _slope


def variant() -> str:
    return "reference"


def plan_pull(spec: Spec, *_: Operand) -> Launcher:
    def launch(image: Tensor, grid: Tensor, samples: Tensor) -> None:
        samples.copy_(_pull(image, grid, samples.shape[2:], spec))

    return launch


def plan_push(spec: Spec, *_: Operand) -> Launcher:
    def launch(samples: Tensor, grid: Tensor, image: Tensor) -> None:
        image.copy_(_push(samples, grid, image.shape, spec))

    return launch


def plan_slope(spec: Spec, *_: Operand | None) -> Launcher:
    def launch(
        image: Tensor, samples: Tensor, grid: Tensor, grid_grad: Tensor, image_grad: Tensor | None
    ) -> None:
        grid_grad.copy_(_slope(image, samples, grid, spec))
        if image_grad is not None:
            image_grad.copy_(_push(samples, grid, image.shape, spec))

    return launch


def plan_weigh_backward(spec: Spec, *_: Operand | None) -> Launcher:
    return partial(weighted.weigh_backward, spec)


def _planner(compute: Callable[..., Sequence[Tensor]], inputs: int) -> Callable[..., Launcher]:
    """For a function that returns its results, which a launcher has to write."""

    def launch(options: Any, *tensors: Tensor | None) -> None:
        for target, result in zip(
            tensors[inputs:], compute(options, *tensors[:inputs]), strict=True
        ):
            if target is not None:
                target.copy_(result)

    return lambda options, *_: partial(launch, options)


def _gradients(
    spec: Spec, image: Tensor, sums: Tensor, grid: Tensor, weights: Tensor
) -> list[Tensor]:
    gradients = [
        torch.empty_like(each, dtype=widened(each.dtype)) for each in (image, grid, weights)
    ]
    weighted.weigh_backward(spec, image, sums, grid, weights, *gradients)
    return gradients


_FAMILY = fused.Family(lambda *operands: weighted.weigh(*operands)[0], weighted.dots, _gradients)

plan_weigh = _planner(weighted.weigh, inputs=3)
plan_attend = _planner(partial(fused.attend, _FAMILY), inputs=3)
plan_attend_backward = _planner(partial(fused.attend_backward, _FAMILY), inputs=4)
plan_correlate = _planner(partial(fused.correlate, _FAMILY), inputs=3)
plan_correlate_backward = _planner(partial(fused.correlate_backward, _FAMILY), inputs=4)
plan_prefilter = _planner(_prefilter, inputs=1)
