"""Scatter: the adjoint of pull."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.call.spec import Spec
from torch_ext.kernels.reference.pull import sum_dtype
from torch_ext.kernels.reference.taps import sample_taps


def push(samples: Tensor, grid: Tensor, shape: Sequence[int], spec: Spec) -> Tensor:
    """An image of `shape` `(N or 1, C, *spatial)`, in the samples' `sum_dtype`."""
    image = samples.new_zeros(shape, dtype=sum_dtype(samples.dtype))
    add_into(image, samples, grid, spec)
    return image


def add_into(image: Tensor, samples: Tensor, grid: Tensor, spec: Spec) -> None:
    """Scatters into a contiguous `image`."""
    batch, _, *sizes = image.shape
    taps, _ = sample_taps(grid, sizes, samples.shape[2:], samples.dtype, spec)
    values = samples.flatten(2).to(sum_dtype(samples.dtype))

    def per_image(tensor: Tensor) -> Tensor:
        """Lays the points of all batch entries that share one image side by side."""
        tensor = tensor.expand_as(values)
        return tensor if batch == values.shape[0] else tensor.transpose(0, 1).flatten(1)[None]

    for tap in taps:
        share = torch.where(tap.inside, tap.weight.to(values.dtype) * values, values.new_zeros(()))
        image.flatten(2).scatter_add_(2, per_image(tap.index), per_image(share))
