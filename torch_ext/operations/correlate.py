"""The correlation lookup: one fused kernel forward, and one for the ordinary backward."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torch_ext.call.arguments import (
    check_floats,
    check_image,
    check_shape,
    check_spatial,
    make_spec,
    per_axis,
    shared_batch,
    show,
)
from torch_ext.call.operands import check_gradient
from torch_ext.call.options import Options, check_options
from torch_ext.call.shapes import dense, image_of, known
from torch_ext.call.spec import Operand, Spec
from torch_ext.call.weighted import Window
from torch_ext.dispatch.declaration import Stock
from torch_ext.dispatch.eager import Run
from torch_ext.dispatch.entry import Entry, Request
from torch_ext.dispatch.kernel import Kernel
from torch_ext.dispatch.operation import Bind, Operation, wants_stock_ops
from torch_ext.kernels.reference import fused as unfused
from torch_ext.operations.shaping import batch_expander, is_shared
from torch_ext.operations.weigh import FAMILY
from torch_ext.stock import fused as stock

MAX_WINDOW = 2**16

Sizes = Sequence[int]


def _request(
    queries: Tensor, input: Tensor, centres: Tensor, radius: Sizes, padding_mode: Any, order: Any
) -> Request:
    options = check_options("bilinear", padding_mode, True, "pixel", order, 0)
    if "constant" in options.padding_mode:
        raise ValueError('correlate has no fill: for padding_mode, use "zeros" and not "constant"')
    return _OPERATION, (queries, input, centres, radius, options.padding_mode, options.order)


CORRELATE = Entry("correlate", _request, "queries", "input", "centres")


def _prepare(bind: Bind, queries: Operand, input: Operand, centres: Operand, *options: Any) -> Run:
    (radius, padding_mode, order), rank = options, check_image(input.shape)
    reason = f"for input {show(input.shape)}"
    axes = ["length"] * max(len(queries.shape) - 2, 1)
    check_shape("queries", queries, ("N", input.shape[1], *axes), reason)
    reason += f" and queries {show(queries.shape)}"
    check_shape("centres", centres, ("N", *queries.shape[2:], rank), reason)
    shared_batch(queries=queries, input=input, centres=centres)
    spec = make_spec(input, rank, Options("bilinear", padding_mode, True, "pixel", order, 0.0))
    window = Window(per_axis("radius", "int", radius, rank, order), spec)
    expand, fused = batch_expander(queries, input, centres), bind(lookup, *window)
    offsets, shared = window.shape, is_shared(input, queries, centres)

    def run(queries: Tensor, input: Tensor, centres: Tensor) -> Tensor:
        vectors, images, places = expand(queries.flatten(2), input, centres.flatten(1, -2))
        if not shared or wants_stock_ops():  # an export's batch may be 1 only in the example
            dots = fused(vectors, images, places)
            return dots.reshape(dots.shape[0], *offsets, *queries.shape[2:])
        # The batch becomes more queries, so that the input has one gradient and not one for each.
        dots = fused(vectors.transpose(0, 1).flatten(1)[None], input, places.flatten(0, 1)[None])
        dots = dots.reshape(*offsets, places.shape[0], *queries.shape[2:])
        return dots.movedim(len(offsets), 0).contiguous()

    return run


_OPERATION = Operation(
    "correlate(Tensor queries, Tensor input, Tensor centres, int[] radius, str[] padding_mode, "
    "str order) -> Tensor",
    _prepare,
    autocast={"queries": "centres", "input": "centres"},
)


def _result(queries: Operand, image: Operand, centres: Operand, radius: Any, spec: Spec) -> Operand:
    check_floats(input=image, queries=queries, centres=centres)
    sampling = spec.mode, spec.source, spec.align_corners, spec.fill, any(spec.derivative)
    if sampling != ("linear", "pixel", True, 0, False) or spec.is_compound:
        raise ValueError(f"a correlation samples linearly in pixels, got {spec.encode()!r}")
    offsets = math.prod(Window(radius, spec).shape)
    if len(radius) != spec.rank or min(radius) < 0 or offsets > MAX_WINDOW:
        raise ValueError(
            f"radius must be an int of at least 0, or {spec.rank} of them, for a window of at most "
            f"{MAX_WINDOW} pixels, got {radius}"
        )
    check_shape("input", image, ("N", "C", *["length"] * spec.rank), "for the kernel")
    check_spatial(image.shape)
    check_shape("queries", queries, (*image.shape[:2], "Q"), f"for input {show(image.shape)}")
    batch, _, count = queries.shape
    check_shape("centres", centres, (batch, count, spec.rank), f"for queries {show(queries.shape)}")
    if queries.dtype != image.dtype:
        raise TypeError(
            f"queries and input must have one type, got {queries.dtype} and {image.dtype}; "
            "convert one, as in queries.to(input.dtype)"
        )
    return dense(image, (batch, offsets, count))


def _gradients(
    queries: Operand, image: Operand, centres: Operand, grad: Operand, *options: Any
) -> list[Operand]:
    radius, spec, _ = options
    check_gradient(grad, _result(queries, image, centres, radius, spec))
    like_queries = spec._replace(channels_last=known(queries.strides[1] == 1))
    return [
        image_of(like_queries, queries, queries.shape),
        image_of(spec, image, image.shape),
        dense(centres),
    ]


# `(N, K, Q)`, for queries `(N, C, Q)` and a window of K offsets.
lookup = Kernel(
    "lookup(Tensor queries, Tensor image, Tensor centres, int[] radius, str spec) -> Tensor",
    results=_result,
    launcher=lambda backend, operands, *window: backend.plan_correlate(Window(*window), *operands),
    data="image",
    backward=lambda grad, wanted, queries, image, centres, *window: lookup_backward(
        queries, image, centres, grad, *window, wanted
    ),
    unfused=lambda queries, image, centres, *window: unfused.correlate(
        FAMILY, Window(*window), queries, image, centres
    )[0],
    stock=Stock(stock.lookup, "Correlate", ("padding", "order", "radius"), "centres"),
)
lookup_backward: Kernel = Kernel(
    "lookup_backward(Tensor queries, Tensor image, Tensor centres, Tensor grad, int[] radius, "
    "str spec, bool[3] wanted) -> (Tensor, Tensor, Tensor)",
    results=_gradients,
    launcher=lambda backend, operands, radius, spec, _: backend.plan_correlate_backward(
        Window(radius, spec), *operands
    ),
    data="image",
    unfused=lambda queries, image, centres, grad, radius, spec, _: unfused.correlate_backward(
        FAMILY, Window(radius, spec), queries, image, centres, grad
    ),
)
