"""Deformable attention: the weighted family over all levels at once, on the value where it lies."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torch_ext.call.weighted import Level
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cuda import weigh
from torch_ext.kernels.cuda.buffers import permuted
from torch_ext.kernels.cuda.planner import Planner
from torch_ext.kernels.cuda.terms import LevelPlanner

MAX_LEVELS = 64  # their sizes are a kernel's arguments, which CUDA holds to 4 KB
AS_IMAGE = (0, 3, 1, 2)  # from `(N, S, heads, C)`


def plan(
    levels: Sequence[Level],
    operands: Sequence[Any],
    deterministic: bool,
    like: Planner | None = None,
) -> tuple[Launcher, Planner]:
    value, locations, weights, result = operands
    image, sums = permuted(value, AS_IMAGE), permuted(result, AS_IMAGE)
    planner = LevelPlanner(levels, image, sums, locations, [weights], like)
    forward = weigh.forward(planner, image, weights, sums)
    return lambda value, *rest: forward(value.permute(AS_IMAGE), *rest), planner


def plan_backward(
    levels: Sequence[Level],
    operands: Sequence[Any],
    deterministic: bool,
    like: Planner | None = None,
) -> tuple[Launcher, Planner]:
    value, locations, weights, grad, value_grad, *grads = operands
    image, sums, image_grad = (x and permuted(x, AS_IMAGE) for x in (value, grad, value_grad))
    others = [weights, *grads]
    planner = LevelPlanner(levels, image, sums, locations, others, like, image_grad, deterministic)
    backward = weigh.backward(planner, image, sums, weights, image_grad, *grads)

    def launch(
        value: Tensor,
        locations: Tensor,
        weights: Tensor,
        grad: Tensor,
        value_grad: Any,
        *grads: Any,
    ) -> None:
        pushed = image_grad and value_grad.permute(AS_IMAGE)
        backward(
            value.permute(AS_IMAGE), grad.permute(AS_IMAGE), locations, weights, pushed, *grads
        )

    return launch, planner
