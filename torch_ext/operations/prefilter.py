"""The coefficients with which a B-spline passes through the pixels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ext.call.arguments import FLOATS, LABELS, check_image, make_spec, show
from torch_ext.call.options import Options, as_tuple, check_options
from torch_ext.call.shapes import image_of
from torch_ext.call.spec import Operand, Spec, widened
from torch_ext.dispatch.autograd import check_memory
from torch_ext.dispatch.declaration import Stock
from torch_ext.dispatch.eager import Run
from torch_ext.dispatch.entry import Entry, Request
from torch_ext.dispatch.kernel import Kernel
from torch_ext.dispatch.operation import Bind, Operation
from torch_ext.operations.shaping import by_channel
from torch_ext.stock import fused as stock


def _request(
    input: Tensor, padding_mode: Any, align_corners: Any, order: Any, fill: Any
) -> Request:
    checked = check_options("bspline", padding_mode, align_corners, "pixel", order, fill)
    options = checked.padding_mode, checked.align_corners, checked.order, as_tuple(checked.fill)
    return _OPERATION, (input, *options)


COEFFICIENTS = Entry("spline_coefficients", _request, "input")


def _prepare(
    bind: Bind, input: Operand, padding_mode: Any, align_corners: bool, order: str, fill: Any
) -> Run:
    if input.dtype not in FLOATS + LABELS:
        raise TypeError(f"input must be a float, an integer or bool, got {input.dtype}")
    options = Options("bspline", padding_mode, align_corners, "pixel", order, fill)
    wide = widened(input.dtype)
    spec = make_spec(input._replace(dtype=wide), check_image(input.shape), options)
    if len(spec.fills) > 1 and not spec.has_finite_fill:
        return by_channel(spec, lambda spec: _with_fill(bind, spec, wide))
    return _with_fill(bind, spec, wide)


def _with_fill(bind: Bind, spec: Spec, wide: torch.dtype) -> Run:
    if not spec.has_finite_fill:
        # Samples that reach outside will be the fill. The others must not see a step at the edge.
        spec = spec._replace(
            padding=tuple("reflection" if each == "constant" else each for each in spec.padding),
            align_corners=spec.align_corners or "reflection" not in spec.padding,
        )
    sharpen = bind(prefilter, spec.without_fill())

    def run(input: Tensor) -> Tensor:
        pixels = input.to(wide)
        if "constant" not in spec.padding or not spec.fill:
            coefficients = sharpen(pixels)
        else:  # a spline of equal coefficients is that constant, so the fill can be taken out
            outside = torch.stack([pixels.new_full([1] * spec.rank, each) for each in spec.fills])
            coefficients = sharpen(pixels - outside) + outside
        return coefficients.to(input.dtype) if input.is_floating_point() else coefficients

    return run


_OPERATION = Operation(
    "spline_coefficients(Tensor input, str[] padding_mode, bool align_corners, str order, "
    "Scalar[] fill) -> Tensor",
    _prepare,
    autocast={"input": "input"},
)


def _result(image: Operand, spec: Spec) -> Operand:
    if len(image.shape) != spec.rank + 2 or image.dtype not in (torch.float32, torch.float64):
        raise ValueError(
            f"the prefilter takes float32 or float64 with {spec.rank} spatial axes, "
            f"got {image.dtype} {show(image.shape)}"
        )
    if spec.mode != "bspline" or spec.fill or any(spec.derivative):
        raise ValueError(f"the prefilter is for a B-spline with no fill, got {spec.encode()!r}")
    return image_of(spec, image, image.shape)


def _backward(grad: Tensor, wanted: Sequence[bool], _: None, spec: Spec) -> list[Tensor]:
    """The filter is its own adjoint, once a pixel on a mirror counts as half of one."""
    check_memory(["the gradient"], [grad])
    shares = grad.new_ones(())
    for axis, padding in enumerate(spec.padding):
        if padding == "reflection" and spec.align_corners:
            index = torch.arange(grad.shape[2 + axis], device=grad.device)
            share = 1 - 0.5 * ((index == 0) | (index == index[-1]))
            shares = shares * share.view(-1, *[1] * (spec.rank - 1 - axis))
    return [prefilter(grad / shares, spec) * shares]


prefilter: Kernel = Kernel(
    "prefilter(Tensor image, str spec) -> Tensor",
    results=_result,
    launcher=lambda backend, operands, spec: backend.plan_prefilter(spec, *operands),
    data="image",
    backward=_backward,
    is_linear=True,
    tangent=lambda changes, image, spec: [prefilter(changes[0], spec)],
    stock=Stock(stock.prefilter, "Prefilter", ("padding", "align_corners")),
)
