"""The C++ kernels. This only describes a call to them; `csrc/` checks, plans and runs it."""

from typing import Any

from torch import Tensor, get_num_threads

from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cpu import native
from torch_ext.kernels.cpu.fused import (
    plan_attend,
    plan_attend_backward,
    plan_correlate,
    plan_correlate_backward,
    plan_weigh,
    plan_weigh_backward,
)

__all__ = [
    "plan_attend",
    "plan_attend_backward",
    "plan_correlate",
    "plan_correlate_backward",
    "plan_prefilter",
    "plan_pull",
    "plan_push",
    "plan_slope",
    "plan_weigh",
    "plan_weigh_backward",
    "variant",
]

reports_oddities = True  # pull, push and slope return what they met: see `like_torch.py`


def variant() -> str:
    return native.ISA


def plan_pull(spec: Spec, image: Operand, grid: Operand, samples: Operand) -> Launcher:
    run = _runner("pull", spec, image, grid, samples)

    def launch(image: Tensor, grid: Tensor, samples: Tensor) -> Any:
        return run(image.data_ptr(), grid.data_ptr(), samples.data_ptr(), 0, 0, get_num_threads())

    return launch


def plan_push(spec: Spec, samples: Operand, grid: Operand, image: Operand) -> Launcher:
    run = _runner("push", spec, samples, grid, image)

    def launch(samples: Tensor, grid: Tensor, image: Tensor) -> Any:
        return run(0, grid.data_ptr(), samples.data_ptr(), 0, image.data_ptr(), get_num_threads())

    return launch


def plan_slope(
    spec: Spec,
    image: Operand,
    samples: Operand,
    grid: Operand,
    grid_grad: Operand,
    image_grad: Operand | None,
) -> Launcher:
    run = _runner("slope", spec, image, samples, grid, grid_grad, image_grad)

    def launch(
        image: Tensor, samples: Tensor, grid: Tensor, grid_grad: Tensor, image_grad: Tensor | None
    ) -> Any:
        return run(
            image.data_ptr(),
            grid.data_ptr(),
            samples.data_ptr(),
            grid_grad.data_ptr(),
            0 if image_grad is None else image_grad.data_ptr(),
            get_num_threads(),
        )

    return launch


def plan_prefilter(spec: Spec, image: Operand, coefficients: Operand) -> Launcher:
    run = _runner("prefilter", spec, image, coefficients)

    def launch(image: Tensor, coefficients: Tensor) -> None:
        run(image.data_ptr(), 0, coefficients.data_ptr(), 0, 0, get_num_threads())

    return launch


def _runner(kernel: str, spec: Spec, *operands: Operand | None) -> Any:
    return native_plan(kernel, native.options(spec), *map(native.layout, operands)).launch


def native_plan(kernel: str, *arguments: Any) -> Any:
    """The core's plan for a kernel such as "pull". `describe(threads)` says how it will run."""
    return getattr(native.module.Plan, kernel)(*arguments)
