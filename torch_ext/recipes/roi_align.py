"""RoIAlign: its arguments, and which of its forms a call takes."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext.call.arguments import check_image, check_shape, show
from torch_ext.call.options import check_per_axis
from torch_ext.call.shapes import known
from torch_ext.call.spec import widened
from torch_ext.dispatch.autograd import check_memory, needs_gradient
from torch_ext.dispatch.torch_private import are_plain, assert_later, is_plain, profiled
from torch_ext.recipes import pooling as forms
from torch_ext.recipes.bins import Pooling
from torch_ext.recipes.floats import float_operands, wide

Boxes = Tensor | Sequence[Tensor]


def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Pools each box to a fixed size, in 1-D, 2-D or 3-D. In 2-D it is torchvision's `roi_align`.

    It cuts a box into bins, and averages linear samples in each. A sample up to one pixel outside
    the image is clamped. One farther out, or at NaN, is 0 but counts in the mean. Unlike
    torchvision's, the boxes have a gradient.

    An eager call takes boxes of like size together, in pieces of about a million taps, so one huge
    box does not enlarge the rest. It keeps only the boxes for the backward, unless those need a
    gradient. On a GPU it waits for the boxes, to read their indices.

    Args:
        input: `(N, C, *spatial)`, with D = 1, 2 or 3 spatial axes.
        boxes: `(K, 1 + 2 * D)`, each an index into the batch and two corners, such as
            `x1, y1, x2, y2` or `x1, y1, z1, x2, y2, z2`. Or a list with `(K_i, 2 * D)` per image.
            No box gives an empty result.
        output_size: the number of bins: an int, or one per axis, in the order of the axes.
        spatial_scale: the factor from the boxes' units to the input's pixels.
        sampling_ratio: the samples per bin along each axis. With 0 or less, it is the bin's length
            in pixels, rounded up. That depends on the boxes' values, so it breaks a compiled graph
            and is refused in an export. A fixed ratio compiles and exports for any number of boxes.
        aligned: True puts pixel centres at 0.5, 1.5 and so on. With False they are at the integers,
            and a box is at least one pixel long.

    Returns:
        `(K, C, *output_size)`, contiguous and of the input's type.

    Raises:
        ValueError: if a box's index is outside the batch. An exported model and `torch.func` cannot
        raise there, so that box's result is NaN. It is also NaN in an export with dynamic sizes and
        float32 boxes, if the images up to the box's own have more than 2^24 rows together.

    Example:
        >>> import torch, torch_ext
        >>> image = torch.tensor([[[[1.0, 3.0, 10.0, 30.0], [1.0, 3.0, 10.0, 30.0]]]])
        >>> boxes = torch.tensor([[0.0, 0.0, 0.0, 4.0, 2.0]])  # all of image 0
        >>> torch_ext.roi_align(image, boxes, (1, 2), aligned=True)  # the mean of each half
        tensor([[[[ 2., 20.]]]])
    """
    rows, pooling = check_pooling(input, boxes, output_size, spatial_scale, sampling_ratio, aligned)
    pixels, rows = wide(input), rows.to(torch.promote_types(rows.dtype, widened(input.dtype)))
    if are_plain(pixels, rows) or not pooling.ratio or known(input.shape[0] == 0):
        return _reading_boxes(pixels, rows, pooling).to(input.dtype)
    _check_indices_if_possible(rows, input.shape[0])
    return forms.whole(pixels, rows, pooling).to(input.dtype)


def _reading_boxes(input: Tensor, boxes: Tensor, pooling: Pooling) -> Tensor:
    if torch.compiler.is_exporting() or torch.jit.is_tracing() or input.is_meta:
        raise ValueError(
            "sampling_ratio must be at least 1 in an export, a trace or on meta tensors, since "
            "the adaptive ratio gives each box a number of samples of its own; 2 is usual"
        )
    if is_dynamo_compiling():
        return torch.compiler.disable(_reading_boxes)(input, boxes, pooling)
    check_indices(boxes, len(input))
    if are_plain(input, boxes) and not needs_gradient([boxes]):
        return profiled("roi_align", _KeepingBoxes.apply, input, boxes, pooling)
    return profiled("roi_align", forms.from_pieces, input, boxes, pooling)


class _KeepingBoxes(torch.autograd.Function):
    """The result is linear in the input, so its gradient needs neither that nor the taps."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, boxes: Tensor, pooling: Pooling) -> Tensor:
        ctx.save_for_backward(boxes)
        ctx.shape, ctx.pooling = input.shape, pooling
        return forms.in_pieces(input, boxes, pooling)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        check_memory(["boxes"], ctx.saved_tensors)
        return forms.adjoint(grad, ctx.saved_tensors[0], ctx.shape, ctx.pooling), None, None


def check_pooling(
    input: Tensor, boxes: Any, output_size: Any, scale: Any, ratio: Any, aligned: Any
) -> tuple[Tensor, Pooling]:
    """Returns the boxes as one tensor."""
    is_list = isinstance(boxes, (list, tuple))
    named = {f"boxes[{i}]": x for i, x in enumerate(boxes)} if is_list else {"boxes": boxes}
    operands = float_operands(input=input, **named)
    image = operands.pop("input")
    rank, reason = check_image(image.shape), lambda: f"for input {show(image.shape)}"
    for name, each in operands.items():
        check_shape(name, each, ("K", 2 * rank + (not is_list)), reason)
    if is_list and len(boxes) > image.shape[0]:
        raise ValueError(f"boxes must have a tensor per image {reason()}, got {len(boxes)} tensors")

    if not isinstance(scale, Real) or not -math.inf < float(scale) < math.inf:
        raise ValueError(f"spatial_scale must be a finite number, got {scale!r}")
    if not isinstance(ratio, Integral):
        raise TypeError(f"sampling_ratio must be an int, got {ratio!r}")
    if isinstance(aligned, Tensor) or aligned not in (False, True):
        raise TypeError(f"aligned must be True or False, got {aligned!r}")
    bins = check_per_axis("output_size", output_size, rank, least=1)
    pooling = Pooling(bins, float(scale), max(int(ratio), 0), bool(aligned))
    return _joined(boxes, input) if is_list else boxes, pooling


def _joined(boxes: Sequence[Tensor], input: Tensor) -> Tensor:
    rows = [torch.cat([torch.full_like(x[:, :1], i), x], 1) for i, x in enumerate(map(wide, boxes))]
    return torch.cat(rows) if rows else input.new_zeros(0, 2 * input.dim() - 3)


def _check_indices_if_possible(boxes: Tensor, batch: int) -> None:
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return
    if is_dynamo_compiling():
        in_range = forms.names_an_image(boxes[:, 0], batch).all()
        assert_later(in_range, "boxes must begin with an index into the input's batch")
    elif is_plain(boxes):
        check_indices(boxes, batch)


def check_indices(boxes: Tensor, batch: int) -> None:
    if not (fits := forms.names_an_image(boxes[:, 0].detach(), batch)).all():
        row = int(fits.logical_not().nonzero()[0])
        raise ValueError(
            f"boxes must begin with an index into the input's batch of {batch}, from 0, "
            f"got {boxes[row, 0].item():g} in row {row}"
        )
