"""The C++ kernels. This file only describes a call to them; `driver/` plans and runs it."""

import os
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, get_num_threads

from torch_ext.call.spec import Operand, Spec, coordinate_dtype
from torch_ext.kernels.backend import Launcher

try:
    _native = import_module("torch_ext.kernels.cpu._native")
except ModuleNotFoundError as error:
    raise ImportError("the C++ extension was not built for this Python") from error

# The values of the enums in kernels.h. Nearest moves an integer as the float of its width.
_MODES = {"nearest": 0, "linear": 1, "cubic": 2}
_PADDINGS = {"constant": 0, "border": 1, "reflection": 2, "circular": 3}
_SOURCES = {"normalized": 0, "pixel": 1, "flow": 2, "affine": 3}
_DTYPES_BY_WIDTH = {2: 0, 4: 2, 8: 3, 1: 4}
_BFLOAT16 = 1


def _chosen_isa() -> int:
    supported: list[str] = _native.supported_isas()
    name = os.environ.get("GRIDWARP_ISA") or supported[0]
    if name not in supported:
        raise ValueError(f"GRIDWARP_ISA is {name!r}, but this CPU can run only {supported}")
    return supported.index(name)


_ISA = _chosen_isa()


def variant() -> str:
    return _native.supported_isas()[_ISA]


def plan_pull(spec: Spec, image: Operand, grid: Operand, samples: Operand) -> Launcher:
    run = native_plan(spec, image, grid, samples, None, None).launch

    def launch(image: Tensor, grid: Tensor, samples: Tensor) -> None:
        run(image.data_ptr(), grid.data_ptr(), samples.data_ptr(), 0, 0, get_num_threads())

    return launch


def plan_push(spec: Spec, samples: Operand, grid: Operand, image: Operand) -> Launcher:
    run = native_plan(spec, None, grid, samples, None, image).launch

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
    run = native_plan(spec, image, grid, samples, grid_grad, image_grad).launch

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


def native_plan(
    spec: Spec,
    image: Operand | None,
    grid: Operand,
    samples: Operand,
    grid_grad: Operand | None,
    image_grad: Operand | None,
) -> Any:
    """The extension's plan. `describe(threads)` says how each of its passes will run."""
    pixels = image or image_grad
    assert pixels is not None
    return _native.Plan(
        _ISA,
        _MODES[spec.mode],
        _SOURCES[spec.source],
        bool(spec.align_corners),
        spec.order == "xy",
        [_PADDINGS[padding] for padding in spec.padding],
        spec.derivative,
        float(spec.fill),
        None if pixels.dtype.is_floating_point else int(spec.fill) % 2**64,
        _dtype(coordinate_dtype(spec, pixels.dtype, grid.dtype, pixels.shape[2:])),
        *(
            operand and (operand.shape, operand.strides, _dtype(operand.dtype))
            for operand in (image, grid, samples, grid_grad, image_grad)
        ),
    )


def _dtype(dtype: torch.dtype) -> int:
    return _BFLOAT16 if dtype == torch.bfloat16 else _DTYPES_BY_WIDTH[dtype.itemsize]
