"""The kernels in plain torch, for any device: the definition that the fast backends follow."""

from torch import Tensor

from torch_ext.call.spec import Operand, Spec
from torch_ext.kernels.backend import Launcher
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
