"""A flow is a grid of displacements in pixels from each point's own index."""

from collections.abc import Sequence

import triton.language as tl
from torch import Tensor

from torch_ext.call.spec import Spec
from torch_ext.kernels.cuda.job import Job
from torch_ext.kernels.cuda.launch import device_function
from torch_ext.kernels.cuda.sources.grid import adjoint, layout, load_component, with_rows_alike

__all__ = ["adjoint", "constants", "example", "layout", "pixel"]


def constants(spec: Spec, axis: int, size: int, points: Sequence[int]) -> tuple[None, list[float]]:
    return None, []


def example(spec: Spec, noise: Tensor) -> Tensor:
    return with_rows_alike(spec, noise * 1.5, 0)


@device_function
def pixel(flow: tl.tensor, job: Job, axis: tl.constexpr, points: tl.tuple) -> tl.tensor:
    _, position, _ = points
    displacement = load_component(flow, job, axis, points)
    return displacement + position[axis].to(displacement.dtype)
