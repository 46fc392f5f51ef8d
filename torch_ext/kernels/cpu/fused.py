"""The weighted family's plans. `FusedKernels` says what they take, and csrc/fused.h checks it."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, get_num_threads

from torch_ext.call.spec import Operand, Spec
from torch_ext.call.weighted import Level, Window
from torch_ext.kernels.backend import Launcher
from torch_ext.kernels.cpu import native


def plan_weigh(spec: Spec, *operands: Operand) -> Launcher:
    return _launcher("weigh", [native.options(spec)], operands)


def plan_weigh_backward(spec: Spec, *operands: Operand | None) -> Launcher:
    return _launcher("weigh_backward", [native.options(spec)], operands)


def plan_attend(levels: Sequence[Level], *operands: Operand) -> Launcher:
    return _launcher("attend", _levels(levels), operands)


def plan_attend_backward(levels: Sequence[Level], *operands: Operand | None) -> Launcher:
    return _launcher("attend_backward", _levels(levels), operands)


def plan_correlate(window: Window, *operands: Operand) -> Launcher:
    return _launcher("correlate", [native.options(window.spec), window.radius], operands)


def plan_correlate_backward(window: Window, *operands: Operand | None) -> Launcher:
    return _launcher("correlate_backward", [native.options(window.spec), window.radius], operands)


def _levels(levels: Sequence[Level]) -> list[Any]:
    return [[native.module.Level(*level) for level in levels], native.ISA]


def _launcher(kernel: str, options: Sequence[Any], operands: Sequence[Operand | None]) -> Launcher:
    make = getattr(native.module.FusedPlan, kernel)
    run = make(*options, *map(native.layout, operands)).launch

    def launch(*tensors: Tensor | None) -> None:
        run([0 if each is None else each.data_ptr() for each in tensors], get_num_threads())

    return launch
