"""A sampler's gradients, for a `forward` that takes them, in the pulls and pushes that export."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from onnx_export.exporter.capture.placeholders import torch_spec
from torch_ext.call.shapes import known
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Spec, coordinate_dtype, decode, widened
from torch_ext.kernels.reference.sources import as_grid, source_of
from torch_ext.operations.pull_push_slope import pull, push


def decompositions() -> dict[Any, Any]:
    aten, ours = torch.ops.aten, torch.ops.gridwarp
    return {
        ours.slope.default: _decoding(_slope),
        ours.push_and_slope.default: _decoding(_push_and_slope),
        aten.grid_sampler_2d_backward.default: _torch_backward,
        aten.grid_sampler_3d_backward.default: _torch_backward,
    }


def _decoding(kernel: Callable[..., Any]) -> Callable[..., Any]:
    return lambda image, samples, grid, spec: kernel(image, samples, grid, decode(spec))


def _slope(image: Tensor, samples: Tensor, grid: Tensor, spec: Spec) -> Tensor:
    sizes, points = image.shape[2:], samples.shape[2:]
    if SOURCES[spec.source].per_point:
        slopes = _per_point(image, samples, grid, spec)
    else:
        source, matrix = (
            source_of(spec),
            grid.to(coordinate_dtype(spec, image.dtype, grid.dtype, sizes)),
        )
        pixels = as_grid(source.pixels(matrix, sizes, points, spec), spec)
        slopes = _per_point(image, samples, pixels, spec._replace(source="pixel"))
        slopes = source.adjoint(matrix, slopes, sizes, spec)
    return (slopes.sum(0, keepdim=True) if known(grid.shape[0] == 1) else slopes).to(grid.dtype)


def _per_point(image: Tensor, samples: Tensor, grid: Tensor, spec: Spec) -> Tensor:
    wide = image.to(widened(image.dtype))
    along = (spec.differentiated(spec.component(component)) for component in range(spec.rank))
    rates = (pull(wide, grid, samples.shape[2:], each) for each in along)
    return torch.stack([(rate * samples).sum(1) for rate in rates], -1)


def _push_and_slope(
    image: Tensor, samples: Tensor, grid: Tensor, spec: Spec
) -> tuple[Tensor, Tensor]:
    return push(samples, grid, image.shape, spec), _slope(image, samples, grid, spec)


def _torch_backward(
    grad: Tensor,
    image: Tensor,
    grid: Tensor,
    mode: int,
    padding: int,
    align_corners: bool,
    _: Sequence[bool],
) -> tuple[Tensor, Tensor]:
    spec = torch_spec(image.dim() - 2, mode, padding, align_corners)
    return _push_and_slope(image, grad, grid, spec)
