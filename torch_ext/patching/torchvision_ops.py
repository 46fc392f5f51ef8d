"""Routes torchvision's `deform_conv2d` and `roi_align` on the CPU, and so the layers on them.

torchvision keeps every call that it would refuse, so the errors are its own.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torch_ext.dispatch.choice import has_fast_kernels
from torch_ext.dispatch.operation import under_autocast
from torch_ext.dispatch.torch_private import in_selective_checkpoint, is_transformed
from torch_ext.patching import tally
from torch_ext.patching import torchvision_kernels as kernels
from torch_ext.patching.routing import Route, _gridwarp_originals, proof_numbers, proved
from torch_ext.patching.samplers import EXPORTED, NO_KERNELS, SELECTIVE, UNUSUAL, why_not_ours
from torch_ext.recipes import pooling as forms
from torch_ext.recipes.bins import Pooling
from torch_ext.recipes.columns import Tensors
from torch_ext.recipes.deform_conv import check_convolution, deform_conv
from torch_ext.recipes.floats import wide
from torch_ext.recipes.roi_align import check_pooling


def deform_conv2d(
    input: Any,
    offset: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    mask: Any,
) -> Tensor:
    call = input, offset, weight, bias, stride, padding, dilation, mask
    if (ours := _gridwarp_deform_conv(*call)) is not None:
        return ours
    return _gridwarp_originals["deform_conv2d"](*call)


def roi_align(
    input: Any, boxes: Any, output_size: Any, spatial_scale: Any, sampling_ratio: Any, aligned: Any
) -> Tensor:
    call = input, boxes, output_size, spatial_scale, sampling_ratio, aligned
    if (ours := _gridwarp_roi_align(*call)) is not None:
        return ours
    return _gridwarp_originals["roi_align"](*call)


def _gridwarp_deform_conv(input: Any, offset: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    *options, mask = rest
    tensors = Tensors(input, offset, weight, bias, mask)
    if reason := _why_not(input, list(tensors.present().values()), options, autocasts=False):
        return tally.count(kernels.DEFORM_CONV, reason)
    try:
        stride, padding, dilation = check_convolution(tensors, *options)
    except (TypeError, ValueError):
        return tally.count(kernels.DEFORM_CONV, UNUSUAL)
    operands = [
        input,
        weight,
        offset,
        input.new_zeros(input.shape[0], 1) if mask is None else mask,
        input.new_zeros(weight.shape[0]) if bias is None else bias,
    ]
    steps = [*stride, *padding, *dilation]
    return kernels.convolve(operands, steps, mask is not None)


def _gridwarp_roi_align(input: Any, boxes: Any, output_size: Any, *options: Any) -> Any:
    listed = list(boxes) if isinstance(boxes, (list, tuple)) else [boxes]
    if reason := _why_not(input, [input, *listed], [output_size], autocasts=True):
        return tally.count(kernels.ROI_ALIGN, reason)
    try:
        rows, (bins, *pooling) = check_pooling(input, boxes, output_size, *options)
    except (TypeError, ValueError):
        return tally.count(kernels.ROI_ALIGN, UNUSUAL)
    return kernels.pool(wide(input), wide(rows), list(bins), *pooling).to(input.dtype)


def _why_not(input: Any, tensors: list[Any], pairs: list[Any], autocasts: bool) -> str | None:
    """`autocasts` tells whether torchvision's operator widens halves under the CPU's autocast."""
    for each in tensors:
        if reason := why_not_ours(input, each):
            return reason
    if len(tensors) < 2 or input.dim() != 4:
        return UNUSUAL
    if not all(map(_is_pair, pairs)):
        return UNUSUAL
    if not input.is_cpu:
        return "our kernels have not been timed against torchvision's on CUDA"
    types = {x.dtype for x in tensors}
    if autocasts and under_autocast(input):
        types = {torch.float32 if x in (torch.float16, torch.bfloat16) else x for x in types}
    if types not in ({torch.float32}, {torch.float64}):
        return "its tensors were not all float32 or all float64"
    if torch.compiler.is_exporting():
        return EXPORTED
    if is_transformed():
        return "it ran under torch.func or forward mode"
    if not is_dynamo_compiling() and in_selective_checkpoint():
        return SELECTIVE
    return None if has_fast_kernels("cpu") else NO_KERNELS


def _is_pair(value: Any) -> bool:
    return len(value) == 2 if isinstance(value, (list, tuple)) else isinstance(value, Integral)


def _convolves_as_we_do(function: Callable[..., Tensor], _: Any) -> bool:
    shapes = (2, 4, 5, 6), (2, 2, 2, 3), (2, 24, 3, 4), (2, 12, 3, 4), (2,)
    input, weight, offset, mask, bias = tensors = [proof_numbers(*each) for each in shapes]
    offset[0] = 0  # where the gradient has a kink
    call = input, offset, weight, bias, (2, 1), (1, 1), (1, 2), mask
    result = deform_conv(*call)
    backward = proof_numbers(*result.shape), tensors, [2, 1, 1, 1, 1, 2], True, [True] * 5
    ours = result, *kernels.our_convolution_gradients(*backward)
    return _agree(ours, (function(*call), *kernels.their_convolution_gradients(*backward)))


def _pools_as_we_do(function: Callable[..., Tensor], _: Any) -> bool:
    input = proof_numbers(2, 2, 5, 6)
    boxes = input.new_tensor([[1, -3.3, 1.1, 14.2, 9.7], [0, 2.3, 3.2, 3.1, 12.1]])
    for ratio, aligned in ((0, False), (2, True)):
        pooling = Pooling((2, 3), 0.5, ratio, aligned)
        result = forms.in_pieces(input, boxes, pooling)
        backward = result, boxes, input.shape, pooling
        theirs = function(input, boxes, *pooling), kernels.their_adjoint(*backward)
        if not _agree((result, forms.adjoint(*backward)), theirs):
            return False
    return True


def _agree(ours: Any, theirs: Any) -> bool:
    return all(a.shape == b.shape and a.allclose(b) for a, b in zip(ours, theirs, strict=True))


ROUTES = (
    Route(
        "torchvision.ops.deform_conv", "deform_conv2d", proved(deform_conv2d, _convolves_as_we_do)
    ),
    Route("torchvision.ops.roi_align", "roi_align", proved(roi_align, _pools_as_we_do)),
)
