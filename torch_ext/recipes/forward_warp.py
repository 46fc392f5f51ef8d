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
    """Adds `weights[p] * input[p]` at `p + flow[p]`, shared linearly. This is `warp`'s adjoint.

    What leaves the image is dropped. Softmax splatting is `weights=metric.exp(), normalize=True`.

    Args:
        input: `(N, C, *spatial)`, with D = 1, 2 or 3 spatial axes. Any N here may be 1.
        flow: `(N, D, *spatial)` in pixels.
        weights: `(N, 1, *spatial)`. None means 1.
        normalize: whether to divide by the weights that landed, plus 1e-7.
        order: "xy" if the flow's first component is along the last axis, "ij" if the first.

    Returns:
        `(N, C, *spatial)` of the input's type. Under autocast it has the type that `warp` gives.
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
