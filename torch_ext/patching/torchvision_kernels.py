"""Ops that do what torchvision's `deform_conv2d` and `roi_align` do, on our recipes.

They save the tensors that torchvision's save, so a checkpoint may span the patch's edge. Where NaN
spreads depends on the order of the work, so they hand tensors that are not finite to its kernels.
As ops they can look at those values in a compiled graph too.
"""

from typing import Any

import torch
from torch import Tensor

from torch_ext.dispatch.operation import without_autocast
from torch_ext.kernels.fallback.aten import is_finite
from torch_ext.patching import tally
from torch_ext.recipes import pooling as forms
from torch_ext.recipes.bins import Pooling
from torch_ext.recipes.columns import Convolution, Steps, Tensors
from torch_ext.recipes.roi_align import check_indices

DEFORM_CONV, ROI_ALIGN = "torchvision's deform_conv2d", "torchvision's roi_align"
NOT_FINITE = "a tensor held NaN or an infinity"


@torch.library.custom_op("gridwarp_patch::deform_conv", mutates_args=())
def convolve(tensors: list[Tensor], steps: list[int], masked: bool) -> Tensor:
    """Of the input, weight, offset, mask and bias, and pairs of stride, padding and dilation."""
    if not all(map(is_finite, tensors)):
        tally.count(DEFORM_CONV, NOT_FINITE)
        return torch.ops.torchvision.deform_conv2d(*tensors, *_options(tensors, steps, masked))
    tally.count(DEFORM_CONV)
    with without_autocast(tensors[0]):
        return _convolution(tensors, steps, masked).in_pieces()


@torch.library.custom_op("gridwarp_patch::deform_conv_backward", mutates_args=())
def _convolve_backward(
    grad: Tensor, tensors: list[Tensor], steps: list[int], masked: bool, wanted: list[bool]
) -> list[Tensor]:
    """The gradients that are wanted."""
    is_ordinary = all(map(is_finite, (grad, *tensors)))
    gradients = our_convolution_gradients if is_ordinary else their_convolution_gradients
    with without_autocast(grad):
        found = gradients(grad, tensors, steps, masked, wanted)
    return [each.contiguous() for each, want in zip(found, wanted, strict=True) if want]


def our_convolution_gradients(
    grad: Tensor, tensors: list[Tensor], steps: list[int], masked: bool, wanted: list[bool]
) -> Any:
    input, weight, offset, mask, bias = wanted
    found = _convolution(tensors, steps, masked).gradients(
        grad, (input, offset, weight, bias, mask)
    )
    return [found[place] for place in (0, 2, 1, 4, 3)]


def their_convolution_gradients(
    grad: Tensor, tensors: list[Tensor], steps: list[int], masked: bool, _: list[bool]
) -> Any:
    options = _options(tensors, steps, masked)
    return torch.ops.torchvision._deform_conv2d_backward(grad, *tensors, *options)


def _convolution(tensors: list[Tensor], steps: list[int], masked: bool) -> Convolution:
    input, weight, offset, mask, bias = tensors
    ours = Tensors(input, offset, weight, bias, mask if masked else None)
    return Convolution(ours, Steps(steps[:2], steps[2:4], steps[4:]))


def _options(tensors: list[Tensor], steps: list[int], masked: bool) -> tuple[Any, ...]:
    input, weight, offset, *_ = tensors
    offset_groups = offset.shape[1] // (2 * weight.shape[2] * weight.shape[3])
    return *steps, input.shape[1] // weight.shape[1], offset_groups, masked


def _save_all(ctx: Any, inputs: Any, output: Tensor) -> None:
    tensors, *ctx.options = inputs
    ctx.save_for_backward(*tensors)
    ctx.wanted = [each.requires_grad for each in tensors]


def _convolution_rule(ctx: Any, grad: Tensor) -> Any:
    found = iter(_convolve_backward(grad, list(ctx.saved_tensors), *ctx.options, ctx.wanted))
    return [next(found) if want else None for want in ctx.wanted], None, None


convolve.register_autograd(_convolution_rule, setup_context=_save_all)
convolve.register_fake(lambda x, *_: x[0].new_empty(x[0].shape[0], x[1].shape[0], *x[2].shape[2:]))
_convolve_backward.register_fake(
    lambda grad, tensors, steps, masked, wanted: [
        each.new_empty(each.shape) for each, want in zip(tensors, wanted, strict=True) if want
    ]
)


@torch.library.custom_op("gridwarp_patch::roi_align", mutates_args=())
def pool(
    input: Tensor, boxes: Tensor, bins: list[int], scale: float, ratio: int, aligned: bool
) -> Tensor:
    check_indices(boxes, len(input))  # torchvision would read outside the input
    reason = _why_not_pool(input, boxes, ratio, aligned)
    tally.count(ROI_ALIGN, reason)
    if reason:
        return torch.ops.torchvision.roi_align(input, boxes, scale, *bins, ratio, aligned)
    return forms.in_pieces(input, boxes, Pooling(bins, scale, ratio, aligned))


@torch.library.custom_op("gridwarp_patch::roi_align_backward", mutates_args=())
def _pool_backward(
    grad: Tensor,
    boxes: Tensor,
    shape: list[int],
    bins: list[int],
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    adjoint = their_adjoint if _why_not_pool(grad, boxes, ratio, aligned) else forms.adjoint
    return adjoint(grad, boxes, shape, Pooling(bins, scale, ratio, aligned))


def their_adjoint(grad: Tensor, boxes: Tensor, shape: Any, pooling: Pooling) -> Tensor:
    bins, scale, *others = pooling
    return torch.ops.torchvision._roi_align_backward(grad, boxes, scale, *bins, *shape, *others)


def _why_not_pool(values: Tensor, boxes: Tensor, ratio: int, aligned: bool) -> str | None:
    if not (is_finite(values) and is_finite(boxes)):
        return NOT_FINITE
    if aligned and not ratio and (boxes[:, 3:] < boxes[:, 1:3]).any():  # torchvision may raise
        return "a box ended before it began"
    return None


def _save_boxes(ctx: Any, inputs: Any, output: Tensor) -> None:
    input, boxes, *options = inputs
    ctx.save_for_backward(boxes)
    ctx.options = input.shape, *options


def _pooling_rule(ctx: Any, grad: Tensor) -> Any:
    return _pool_backward(grad, *ctx.saved_tensors, *ctx.options), *[None] * 5


pool.register_autograd(_pooling_rule, setup_context=_save_boxes)
pool.register_fake(lambda x, boxes, bins, *_: x.new_empty(boxes.shape[0], x.shape[1], *bins))
_pool_backward.register_fake(lambda grad, boxes, shape, *_: grad.new_empty(shape))
