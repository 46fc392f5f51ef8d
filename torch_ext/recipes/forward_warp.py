"""Forward warping, which is also called splatting."""

import torch
from torch import Tensor

from torch_ext.call.arguments import (
    check_image,
    check_shape,
    shared_batch,
    show,
)
from torch_ext.dispatch.autograd import needs_gradient
from torch_ext.dispatch.eager import call
from torch_ext.dispatch.operation import is_autocast
from torch_ext.dispatch.torch_private import are_plain
from torch_ext.operations.splat import FORWARD_WARP
from torch_ext.recipes.floats import float_operands, wide

EPSILON = 1e-7


def forward_warp(
    input: Tensor,
    flow: Tensor,
    weights: Tensor | None = None,
    *,
    normalize: bool = False,
    order: str = "xy",
) -> Tensor:
    """Pushes each pixel along an optical flow. This is forward warping, also called splatting.

    It adds `weights[p] * input[p]` at `p + flow[p]`, shared linearly among the pixels there, and
    drops what leaves the image. Given the flow from frame 1 to frame 2, it moves frame 1 onto frame
    2. It is the adjoint of `warp`, and takes the same flows.

    Args:
        input: `(N, C, *spatial)`, with D = 1, 2 or 3 spatial axes. Any N here may be 1.
        flow: `(N, D, *spatial)`, in pixels and by default x first.
        weights: `(N, 1, *spatial)`. None means 1. Softmax splatting is
            `weights=metric.exp(), normalize=True`.
        normalize: whether to divide by the weights that landed, plus 1e-7, which gives a mean in
            place of a sum.
        order: "xy" if the flow's first channel moves along the last axis; "ij" if it moves along
            the first spatial axis, as in MONAI.

    Returns:
        `(N, C, *spatial)` of the input's type, with 0 where nothing landed. Under autocast it has
        the type that `warp` gives.

    Example:
        >>> import torch, torch_ext
        >>> row = torch.tensor([[[10.0, 20.0, 30.0]]])
        >>> flow = torch.tensor([[[1.0, 0.0, 0.0]]])  # the first pixel lands on the second
        >>> torch_ext.forward_warp(row, flow)
        tensor([[[ 0., 30., 30.]]])
        >>> torch_ext.forward_warp(row, flow, normalize=True).round()
        tensor([[[ 0., 15., 30.]]])
    """
    _check(input=input, flow=flow, **({} if weights is None else {"weights": weights}))
    if not isinstance(normalize, bool):
        raise TypeError(f"normalize must be True or False, got {normalize!r}")
    if weights is None and not normalize:
        return call(FORWARD_WARP, (order,), input, flow)

    values = wide(input)
    shares = torch.ones_like(values[:1, :1]) if weights is None else weights.to(values.dtype)
    result = call(FORWARD_WARP, (order,), values if weights is None else values * shares, flow)
    if normalize:
        factor = _reciprocal(call(FORWARD_WARP, (order,), shares, flow) + EPSILON)
        in_place = are_plain(result, factor) and not needs_gradient((result, factor))
        result = result.mul_(factor) if in_place else result * factor
    return result if is_autocast(input, flow) else result.to(input.dtype)


def _reciprocal(x: Tensor) -> Tensor:
    """To multiply by, since a division's backward takes twice the passes over the channels.

    The derivative of a plain `1 / x` would underflow for weights from 1e19.
    """
    return (x.detach() / x) * x.detach().reciprocal()


def _check(**tensors: Tensor) -> None:
    operands = float_operands(**tensors)
    shape = operands["input"].shape
    for name, channels in (("flow", check_image(shape)), ("weights", 1)):
        if name in operands:
            wanted = "N", channels, *shape[2:]
            check_shape(name, operands[name], wanted, lambda: f"for input {show(shape)}")
    shared_batch(**operands)
