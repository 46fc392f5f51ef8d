"""Deformable convolution: its arguments, and which of its two forms a call takes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.arguments import check_image, check_shape, show
from torch_ext.call.options import check_per_axis
from torch_ext.call.shapes import known
from torch_ext.call.spec import Operand
from torch_ext.dispatch.autograd import check_memory
from torch_ext.dispatch.operation import under_autocast, without_autocast
from torch_ext.dispatch.torch_private import are_plain, profiled
from torch_ext.recipes.columns import Convolution, Steps, Tensors
from torch_ext.recipes.floats import float_operands, wide

Counts = int | Sequence[int]


def deform_conv(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Counts = 1,
    padding: Counts = 0,
    dilation: Counts = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """Deformable convolution in 1-D, 2-D or 3-D. In 2-D it is torchvision's `deform_conv2d`.

    Each tap of the kernel is moved by `offset` and sampled linearly, with zeros outside. Below, K
    is the number of taps, and G the number of offset groups, which share out the input's channels.

    An eager call keeps only its inputs for the backward, and samples again there. On the CPU it
    works in pieces of about 4 MB, or of one tap of one image if that is more. Compiled calls,
    `torch.func` and higher derivatives hold all the samples, which are K times the input. Under
    autocast the work is in float32.

    Args:
        input: `(N, C, *spatial)`, with D = 1, 2 or 3 spatial axes.
        offset: `(N, G * K * D, *out)` in pixels, by group, then tap, then axis: y, x in 2-D and z,
            y, x in 3-D. It may have any float type. A tap at a NaN offset adds nothing.
        weight: `(C_out, C / groups, *kernel)`.
        bias: `(C_out,)`, or None.
        stride, padding, dilation: an int, or one per axis, as for any convolution.
        mask: `(N, G * K, *out)` of any float type, which scales each tap. None means 1.

    Returns:
        `(N, C_out, *out)`, contiguous and of the input's type.

    Example:
        >>> import torch, torch_ext
        >>> row, weight = torch.tensor([[[1.0, 2.0, 4.0, 8.0]]]), torch.ones(1, 1, 2)
        >>> offset = torch.zeros(1, 2, 3)  # two taps, at three places
        >>> torch_ext.deform_conv(row, offset, weight)  # a plain convolution
        tensor([[[ 3.,  6., 12.]]])
        >>> offset[:, 1] = 1  # the second tap reads one pixel farther
        >>> torch_ext.deform_conv(row, offset, weight)
        tensor([[[ 5., 10.,  4.]]])
    """
    tensors = Tensors(input, offset, weight, bias, mask)
    steps = check_convolution(tensors, stride, padding, dilation)
    if under_autocast(input):
        tensors = Tensors(*map(wide, tensors))
    if are_plain(*tensors.present().values()):
        result = profiled("deform_conv", _KeepingInputs.apply, steps, *tensors)
    else:
        with without_autocast(input):
            result = Convolution(tensors, steps).whole()
    return result.to(input.dtype)


class _KeepingInputs(torch.autograd.Function):
    """Samples again in the backward, since the samples are K times the size of the input."""

    @staticmethod
    def forward(ctx: Any, steps: Steps, *operands: Any) -> Tensor:
        ctx.steps, tensors = steps, Tensors(*operands)
        ctx.save_for_backward(*tensors)
        with without_autocast(tensors.input):
            return Convolution(tensors, steps).in_pieces()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        tensors, wanted = Tensors(*ctx.saved_tensors), ctx.needs_input_grad[1:]
        check_memory(Tensors._fields, tensors)
        with without_autocast(grad):
            if not (records := torch.is_grad_enabled()) and are_plain(grad):
                return None, *Convolution(tensors, ctx.steps).gradients(grad, wanted)
            with torch.enable_grad():
                # Views, so that a gradient does not also pass from one tensor into another's.
                views: Any = [each if each is None else each.view_as(each) for each in tensors]
                result = Convolution(Tensors(*views), ctx.steps).whole()
            chosen = [each for each, want in zip(views, wanted, strict=True) if want]
            found = iter(torch.autograd.grad(result, chosen, grad, create_graph=records))
        return None, *(next(found) if want else None for want in wanted)


def check_convolution(tensors: Tensors, stride: Any, padding: Any, dilation: Any) -> Steps:
    input, offset, weight, *_ = tensors
    operands = float_operands(
        **{"input": input, "offset": offset, "weight": weight} | tensors.present()
    )
    rank = check_image(operands["input"].shape)
    steps = Steps(
        check_per_axis("stride", stride, rank, least=1),
        check_per_axis("padding", padding, rank, least=0),
        check_per_axis("dilation", dilation, rank, least=1),
    )
    for name in ("weight", "bias"):
        if name in operands and operands[name].dtype != input.dtype and not under_autocast(input):
            raise TypeError(
                f"input and {name} must have one type, got {input.dtype} and "
                f"{operands[name].dtype}; convert one, as in {name}.to(input.dtype)"
            )
    _check_shapes(steps, **operands)
    return steps


def _check_shapes(
    steps: Steps,
    input: Operand,
    offset: Operand,
    weight: Operand,
    bias: Operand | None = None,
    mask: Operand | None = None,
) -> None:
    def reason() -> str:
        return f"for input {show(input.shape)} and weight {show(weight.shape)} under {steps}"

    batch, channels, *sizes = input.shape
    wanted = "C_out", "C / groups", *["length"] * len(sizes)
    check_shape("weight", weight, wanted, lambda: f"for input {show(input.shape)}")
    outputs, per_group, *kernel = weight.shape
    if 0 in (channels, *weight.shape) or channels % per_group or outputs % (channels // per_group):
        raise ValueError(
            f"weight must be (C_out, C / groups, *kernel) with no empty axis, for groups that "
            f"divide C = {channels} and C_out, got {show(weight.shape)}"
        )
    if bias:
        check_shape("bias", bias, (outputs,), reason)

    out, taps = steps.out_sizes(sizes, kernel), 1
    for length in kernel:
        taps = taps * length
    if any(known(length < 1) for length in out):
        raise ValueError(f"the dilated kernel must fit the padded input, but does not {reason()}")
    check_shape("offset", offset, (batch, "G * K * D", *out), reason)
    groups = offset.shape[1] // (taps * len(sizes))
    if groups == 0 or offset.shape[1] % (taps * len(sizes)) or channels % groups:
        raise ValueError(
            f"offset must have G * {taps * len(sizes)} channels, for offset groups G that divide "
            f"C = {channels}, got {show(offset.shape)}"
        )
    if mask:
        check_shape(
            "mask", mask, (batch, groups * taps, *out), lambda: f"for offset {show(offset.shape)}"
        )
