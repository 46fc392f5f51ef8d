"""The C++ kernels. This file only describes a call to them; `csrc/` checks, plans and runs it."""

import os
from importlib import import_module
from typing import Any

from torch import Tensor, get_num_threads

from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels.backend import Launcher

try:
    _native = import_module("torch_ext.kernels.cpu._native")
except ModuleNotFoundError as error:
    raise ImportError("the C++ extension was not built for this Python") from error


def _chosen_isa() -> str:
    supported: list[str] = _native.supported_isas()
    name = os.environ.get("GRIDWARP_ISA") or supported[0]
    if name not in supported:
        raise ValueError(f"GRIDWARP_ISA is {name!r}, but this CPU can run only {supported}")
    return name


_ISA = _chosen_isa()


def variant() -> str:
    return _ISA


def plan_pull(spec: Spec, image: Operand, grid: Operand, samples: Operand) -> Launcher:
    run = native_plan("pull", spec, image, grid, samples).launch

    def launch(image: Tensor, grid: Tensor, samples: Tensor) -> None:
        run(image.data_ptr(), grid.data_ptr(), samples.data_ptr(), 0, 0, get_num_threads())

    return launch


def plan_push(spec: Spec, samples: Operand, grid: Operand, image: Operand) -> Launcher:
    run = native_plan("push", spec, samples, grid, image).launch

    def launch(samples: Tensor, grid: Tensor, image: Tensor) -> None:
        run(0, grid.data_ptr(), samples.data_ptr(), 0, image.data_ptr(), get_num_threads())

    return launch


def plan_slope(
    spec: Spec,
    image: Operand,
    samples: Operand,
    grid: Operand,
    grid_grad: Operand,
    image_grad: Operand | None,
) -> Launcher:
    run = native_plan("slope", spec, image, samples, grid, grid_grad, image_grad).launch

    def launch(
        image: Tensor, samples: Tensor, grid: Tensor, grid_grad: Tensor, image_grad: Tensor | None
    ) -> None:
        run(
            image.data_ptr(),
            grid.data_ptr(),
            samples.data_ptr(),
            grid_grad.data_ptr(),
            0 if image_grad is None else image_grad.data_ptr(),
            get_num_threads(),
        )

    return launch


def plan_prefilter(spec: Spec, image: Operand, coefficients: Operand) -> Launcher:
    run = native_plan("prefilter", spec, image, coefficients).launch

    def launch(image: Tensor, coefficients: Tensor) -> None:
        run(image.data_ptr(), 0, coefficients.data_ptr(), 0, 0, get_num_threads())

    return launch


def native_plan(kernel: str, spec: Spec, *operands: Operand | None) -> Any:
    """The core's plan for a kernel such as "pull". `describe(threads)` says how it will run."""
    options = _native.Spec(
        mode=_native.Mode.named(spec.mode),
        padding=[_native.Padding[padding] for padding in spec.padding],
        align_corners=bool(spec.align_corners),
        source=spec.source,
        order=_native.Order[spec.order],
        fill=spec.fills[0],
        fills=spec.fills if len(spec.fills) > 1 else (),
        supersample=spec.supersample,
        derivative=spec.derivative,
        isa=_ISA,
    )
    return getattr(_native.Plan, kernel)(options, *(each and _layout(each) for each in operands))


def _layout(operand: Operand) -> Any:
    dtype = _native.Type[str(operand.dtype).removeprefix("torch.")]
    return _native.Operand(dtype, operand.shape, operand.strides)
