"""Deformable attention: one fused kernel forward, and one for the ordinary backward."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torch_ext.call.arguments import check_floats, check_shape, same_shape, shared_batch, show
from torch_ext.call.operands import check_gradient
from torch_ext.call.shapes import dense, known
from torch_ext.call.spec import Operand
from torch_ext.call.weighted import level_spec, levels_of
from torch_ext.dispatch.declaration import Stock
from torch_ext.dispatch.eager import Run
from torch_ext.dispatch.entry import Entry, Request
from torch_ext.dispatch.kernel import Kernel
from torch_ext.dispatch.operation import Bind, Operation, wants_stock_ops
from torch_ext.dispatch.torch_private import shape_to_check
from torch_ext.kernels.reference import fused as unfused
from torch_ext.operations.shaping import batch_expander, is_shared
from torch_ext.operations.weigh import FAMILY
from torch_ext.stock import fused as stock

Sizes = Sequence[int]


def _request(
    value: Tensor, locations: Tensor, weights: Tensor, points: Sizes, *levels: Sizes
) -> Request:
    if any((len(level),) != shape_to_check(locations)[-1:] for level in levels):
        raise ValueError(
            "each entry of sizes must have the same number of lengths as a location has "
            f"components, got {list(levels)} for locations {show(locations.shape)}"
        )
    sizes = [length for level in levels for length in level]
    return _OPERATION, (value, sizes, locations, weights, points)


ATTENTION = Entry("deformable_attention", _request, "value", "locations", "weights")


def _prepare(
    bind: Bind, value: Operand, sizes: Sizes, locations: Operand, weights: Operand, points: Sizes
) -> Run:
    """`sizes` has all levels' lengths in a row. Without `points`, the levels have an axis."""
    middle = ("K",) if points else ("levels", "P")
    reason = "with `points`" if points else "without `points`"
    check_shape("value", value, ("N", "S", "heads", "C"), "with its levels flattened")
    check_shape("locations", locations, ("N", "Q", value.shape[2], *middle, "D"), reason)
    reason = f"for locations {show(locations.shape)}"
    check_shape("weights", weights, ("N", *locations.shape[1:-1]), reason)
    shared_batch(value=value, locations=locations, weights=weights)
    counts = points or (int(locations.shape[4]),) * int(locations.shape[3])
    if len(sizes) != len(counts) * locations.shape[-1]:
        raise ValueError(
            f"sizes must hold {locations.shape[-1]} lengths for each of {len(counts)} levels "
            f"{reason}, got {len(sizes)} lengths in all"
        )
    expand, fused = batch_expander(value, locations, weights), bind(attend, sizes, counts)
    shared = is_shared(value, locations, weights)

    def run(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        if not points:
            locations, weights = locations.flatten(3, 4), weights.flatten(3, 4)
        if not shared or wants_stock_ops():  # an export's batch may be 1 only in the example
            return fused(*expand(value, locations, weights)).flatten(2)
        # The batch becomes more queries, so that the value has one gradient and not one for each.
        _, locations, weights = expand(value, locations, weights)
        sums = fused(value, locations.flatten(0, 1)[None], weights.flatten(0, 1)[None])
        return sums.reshape(*weights.shape[:2], value.shape[2] * value.shape[3])

    return run


_OPERATION = Operation(
    "deformable_attention(Tensor value, SymInt[] sizes, Tensor locations, Tensor weights, "
    "int[] points) -> Tensor",
    _prepare,
    autocast={"value": "locations"},
)


def _result(
    value: Operand, locations: Operand, weights: Operand, lengths: Sizes, points: Sizes
) -> Operand:
    sizes, points = [level.sizes for level in levels_of(lengths, points)], list(points)
    check_floats(value=value, locations=locations, weights=weights)
    check_shape("value", value, ("N", "S", "heads", "C"), "with its levels flattened")
    batch, length, heads, channels = value.shape
    if any(known(each < 1) for each in lengths) or min(points) < 0:
        raise ValueError(f"sizes must be at least 1 and points at least 0, got {sizes}, {points}")
    total = sum(map(math.prod, sizes))
    if not same_shape((total,), (length,)):
        raise ValueError(
            f"sizes {sizes} come to {total} pixels, but value {show(value.shape)} has S = {length}"
        )
    reason = f"for value {show(value.shape)}, sizes {sizes} and points {points}"
    check_shape("locations", locations, (batch, "Q", heads, sum(points), len(sizes[0])), reason)
    check_shape("weights", weights, locations.shape[:-1], f"for locations {show(locations.shape)}")
    return dense(value, (batch, locations.shape[1], heads, channels))


def _gradients(
    value: Operand, locations: Operand, weights: Operand, grad: Operand, *options: Any
) -> list[Operand]:
    check_gradient(grad, _result(value, locations, weights, *options[:2]))
    return [dense(value), dense(locations), dense(weights)]


# `(N, Q, heads, C)`, for locations `(N, Q, heads, K, D)`.
attend = Kernel(
    "attend(Tensor value, Tensor locations, Tensor weights, SymInt[] sizes, int[] points) "
    "-> Tensor",
    results=_result,
    launcher=lambda backend, operands, *levels: backend.plan_attend(levels_of(*levels), *operands),
    data="value",
    backward=lambda grad, wanted, value, locations, weights, *levels: attend_backward(
        value, locations, weights, grad, *levels, wanted
    ),
    unfused=lambda value, locations, weights, *levels: unfused.attend(
        FAMILY, levels_of(*levels), value, locations, weights
    )[0],
    stock=Stock(
        stock.attend,
        "Attend",
        ("points",),
        "locations",
        spec=lambda sizes, points: level_spec(len(sizes) // len(points), "normalized"),
    ),
)
attend_backward: Kernel = Kernel(
    "attend_backward(Tensor value, Tensor locations, Tensor weights, Tensor grad, SymInt[] sizes, "
    "int[] points, bool[3] wanted) -> (Tensor, Tensor, Tensor)",
    results=_gradients,
    launcher=lambda backend, operands, sizes, points, _: backend.plan_attend_backward(
        levels_of(sizes, points), *operands
    ),
    data="value",
    unfused=lambda value, locations, weights, grad, sizes, points, _: unfused.attend_backward(
        FAMILY, levels_of(sizes, points), value, locations, weights, grad
    ),
)
