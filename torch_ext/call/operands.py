"""Checks the operands of a kernel, which cannot trust its caller.

A decomposed program calls the kernels with whatever it is given, and the tensors that a backward
pass reads may have been changed or replaced since the forward.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from torch_ext.call.arguments import (
    check_fills,
    check_pair,
    check_shape,
    check_spatial,
    check_type,
    same_shape,
    show,
)
from torch_ext.call.modes import MODES
from torch_ext.call.shapes import MAX_POINT_AXES, image_of, known, samples_of
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import Operand, Spec

# A tensor's place among others, its name, the elements from its first to its last, and their width.
Footprint = tuple[int, str, int, int]


def pull_result(image: Operand, grid: Operand, points: Sequence[int], spec: Spec) -> Operand:
    """The samples that a pull of these returns, if they fit each other."""
    _check_axes(image.shape, grid.shape)
    samples = samples_of(spec, image, grid, points)
    check_operands(spec, image, samples, grid, "input", pull=True)
    return samples


def push_result(samples: Operand, grid: Operand, shape: Sequence[int], spec: Spec) -> Operand:
    """The image that a push of these returns, if they fit each other."""
    check_operands(spec, samples._replace(shape=tuple(shape)), samples, grid, "values")
    return image_of(spec, samples, shape)


def _check_axes(image: Sequence[int], grid: Sequence[int]) -> None:
    if min(len(image), len(grid)) < 3:
        raise ValueError(
            f"the image and the grid must have 3 axes or more, got {show(image)} and {show(grid)}"
        )


def check_operands(
    spec: Spec, image: Operand, samples: Operand, grid: Operand, name: str, pull: bool = False
) -> None:
    """Raises unless these fit each other. `name` is the user's word for the data that is read."""
    source, rank = SOURCES[spec.source], spec.rank
    if len(image.shape) != rank + 2 or any(known(length < 0) for length in image.shape):
        raise ValueError(
            f"the image must be (N, C, *spatial) with {rank} spatial axes, got {show(image.shape)}"
        )
    check_spatial(image.shape)
    points = samples.shape[2:]
    fewest, most = (1, MAX_POINT_AXES) if source.any_points else (rank, rank)
    if not fewest <= len(points) <= most or any(known(length < 0) for length in points):
        count = most if fewest == most else f"{fewest} to {most}"
        raise ValueError(
            f"the samples must be (N, C, *points) with {count} point axes, "
            f"got {show(samples.shape)}"
        )
    wanted = source.shape(rank, points)
    if not same_shape(grid.shape[1:], wanted):
        raise ValueError(
            f"{source.name} must be {show(('N', *wanted))} for samples {show(samples.shape)}, "
            f"got {show(grid.shape)}"
        )
    check_pair(name, image, source.name, grid)
    check_type(name, image.dtype, MODES[spec.mode].names[0], spec.supersample, pull, votes=pull)

    batch, channels = samples.shape[:2]
    fit = (
        known(each[0] == 1) or same_shape(each[:1], (batch,)) for each in (image.shape, grid.shape)
    )
    if not (all(fit) and same_shape(image.shape[1:2], (channels,))):
        raise ValueError(
            f"samples {show(samples.shape)} need an image of {channels} channels, and it and "
            f"{source.name} a batch of {batch} or 1, got {show(image.shape)} and {show(grid.shape)}"
        )
    if (image.dtype, image.device) != (samples.dtype, samples.device):
        raise TypeError(
            f"the image and the samples must have one type and device, got {image.dtype} on "
            f"{image.device} and {samples.dtype} on {samples.device}"
        )
    check_fills(spec.fill, image)
    if spec.is_compound and (not pull or any(spec.derivative)):
        raise ValueError(f"only pull supersamples or takes several fills, got {spec.encode()!r}")
    if len(spec.fills) > 1 and not spec.has_finite_fill:
        raise ValueError(f"several fills must all be finite, got {spec.encode()!r}")
    if any(spec.derivative) and not image.dtype.is_floating_point:
        raise TypeError(f"a derivative needs floats, got {image.dtype}")
    if any(spec.derivative) and not (source.per_point and spec.has_finite_fill):
        raise ValueError(
            f"a derivative needs a finite fill and a vector per point, got {spec.encode()!r}"
        )


def check_countable(result: Operand) -> None:
    """For real sizes. A `size` that fits may not with the batch and the channels."""
    if math.prod(result.shape) >= 2**63:
        raise ValueError(
            f"the result {show(result.shape)} must come to fewer than 2^63 elements; "
            "ask for a smaller size"
        )


def check_gradient(grad: Operand, result: Operand) -> None:
    check_shape("the gradient", grad, result.shape, "like the result")
    if (grad.dtype, grad.device) != (result.dtype, result.device):
        raise TypeError(
            f"the gradient must be {result.dtype} on {result.device} like the result, "
            f"got {grad.dtype} on {grad.device}"
        )


def footprints(names: Iterable[str], operands: Iterable[Operand | None]) -> list[Footprint]:
    named = enumerate(zip(names, operands, strict=True))
    return [(i, name, x.span, x.dtype.itemsize) for i, (name, x) in named if x and 0 not in x.shape]


def check_storage(tensors: Sequence[Any], needs: Sequence[Footprint]) -> None:
    """A quick test that the memory of tensors with those footprints is there."""
    for place, name, span, width in needs:
        tensor = tensors[place]
        held = tensor.untyped_storage().nbytes()
        if held < (tensor.storage_offset() + span) * width:
            raise RuntimeError(
                f"{name} {show(tensor.shape)} needs {(tensor.storage_offset() + span) * width} "
                f"bytes, but its storage holds {held}. Was it freed or resized, as FSDP does with "
                "parameters? Restore it before the call, and before the backward."
            )


def check_unchanged(name: str, saved: Tensor, was: Operand) -> None:
    """Raises unless a tensor that was saved for the backward pass is still of its kind."""
    if saved.dtype != was.dtype or saved.shape != was.shape:
        raise RuntimeError(
            f"the saved {name} was {was.dtype} {show(was.shape)} in the forward pass, but is "
            f"{saved.dtype} {show(saved.shape)} in the backward. Convert the model or assign to "
            ".data only after the backward, and let a saved-tensor hook return the type and shape "
            "that it was given."
        )
