"""The three kernels as calls of torch's own sampler, whatever it makes of odd coordinates."""

import math

import torch
from torch import Tensor

from torch_ext.call.modes import MODES
from torch_ext.call.spec import (
    TORCH_MODES,
    TORCH_PADDINGS,
    Operand,
    Spec,
    coordinate_dtype,
    widened,
)

EXACT_IN_FLOAT32 = (torch.bool, torch.int8, torch.uint8, torch.int16, torch.uint16)
FAR = 8.0  # a normalized coordinate at which no tap is inside, however small the image
REFLECTION_PERIOD = 4.0


def expresses(spec: Spec, image: Operand, grid: Operand) -> bool:
    """Whether torch's sampler has this call.

    It takes only normalized coordinates, and whole pixels do not survive the way there and back.
    It also has one type for pixels and coordinates, which must be the type that we compute in.
    """
    if spec.source != "normalized" or not spec.has_torchs_options or any(spec.derivative):
        return False
    if not image.dtype.is_floating_point:
        return image.dtype in EXACT_IN_FLOAT32 and MODES[spec.mode].rounds
    real = coordinate_dtype(spec, image.dtype, grid.dtype, image.shape[2:])
    return real.itemsize >= image.dtype.itemsize and (spec.rank, spec.mode) != (3, "cubic")


def is_finite(tensor: Tensor) -> bool:
    """In one quick pass, which may also say no if the sum overflows."""
    return math.isfinite(tensor.sum(dtype=widened(tensor.dtype)))


def pull(spec: Spec, image: Tensor, grid: Tensor, samples: Tensor) -> None:
    sampler = torch.grid_sampler_3d if spec.rank == 3 else torch.grid_sampler_2d
    pixels, points = _operands(spec, image, grid, len(samples))
    result = sampler(pixels, points, *_options(spec))
    if len(image) != len(samples):
        result = result.reshape(image.shape[1], len(samples), -1).transpose(0, 1)
    samples.copy_(result.reshape(samples.shape))


def push(spec: Spec, samples: Tensor, grid: Tensor, image: Tensor) -> None:
    real = coordinate_dtype(spec, image.dtype, grid.dtype, image.shape[2:])
    unread = image.new_zeros((), dtype=real).expand(image.shape)
    slope(spec, unread, samples, grid, None, image)


def slope(
    spec: Spec,
    image: Tensor,
    samples: Tensor,
    grid: Tensor,
    grid_grad: Tensor | None,
    image_grad: Tensor | None,
) -> None:
    aten = torch.ops.aten
    backward = aten.grid_sampler_3d_backward if spec.rank == 3 else aten.grid_sampler_2d_backward
    pixels, points = _operands(spec, image, grid, len(samples))
    if len(image) != len(samples):
        samples = samples.transpose(0, 1)
    samples = samples.to(pixels.dtype).reshape(*pixels.shape[:2], *points.shape[1:-1])
    wanted = image_grad is not None, grid_grad is not None
    pushed, slopes = backward(samples, pixels, points, *_options(spec), wanted)
    if image_grad is not None:
        image_grad.copy_(pushed.reshape(image_grad.shape))
    if grid_grad is not None:
        slopes = slopes[..., : spec.rank].reshape(grid_grad.shape)
        grid_grad.copy_(slopes if spec.order == "xy" else slopes.flip(-1))


def _operands(spec: Spec, image: Tensor, grid: Tensor, batch: int) -> tuple[Tensor, Tensor]:
    """The image and the grid in the type and the shapes that torch takes."""
    real = coordinate_dtype(spec, image.dtype, grid.dtype, image.shape[2:])
    image, grid = image.to(real), grid.to(real)
    if spec.order == "ij":
        grid = grid.flip(-1)
    if spec.rank == 1:  # the middle of an image one pixel high
        image, grid = image.unsqueeze(2), torch.constant_pad_nd(grid, (0, 1))
    grid, rank = grid.expand(batch, *grid.shape[1:]), grid.shape[-1]
    if len(image) != batch or grid.dim() != rank + 2:  # a shared image takes all the batch's points
        grid = grid.reshape(len(image), *[1] * (rank - 1), -1, rank)
    return image, grid


def _options(spec: Spec) -> tuple[int, int, bool]:
    return TORCH_MODES.index(spec.mode), TORCH_PADDINGS.index(spec.padding[0]), spec.align_corners
