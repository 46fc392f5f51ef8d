"""`splat`, the adjoint of sampling."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torch_ext.call.arguments import check_splat
from torch_ext.call.options import Options, check_options, check_order
from torch_ext.call.shapes import MAX_POINT_AXES, as_ints, common_batch
from torch_ext.call.sources import SOURCES
from torch_ext.call.spec import HALVES, Operand
from torch_ext.dispatch.eager import Run
from torch_ext.dispatch.entry import Entry, Request
from torch_ext.dispatch.operation import Bind, Operation
from torch_ext.operations.pull_push_slope import push


def _request(values: Tensor, grid: Tensor, size: Sequence[int], *options: Any) -> Request:
    return _OPERATION, (values, grid, size, *check_options(*options)[:5])


def _along_flow(input: Tensor, flow: Tensor, order: Any) -> Request:
    options = "bilinear", ("zeros",), True, "flow", check_order(order)
    return _OPERATION, (input, flow, tuple(input.shape[2:]), *options)


SPLAT = Entry("splat", _request, "values", "grid")
FORWARD_WARP = Entry("forward_warp", _along_flow, "input", "flow")


def _prepare(bind: Bind, values: Operand, grid: Operand, size: Sequence[int], *rest: Any) -> Run:
    options = Options._make((*rest, 0, ()))  # with no fill, and no supersampling
    if is_flow := SOURCES[options.coords].components_first:
        axes = 0, *range(2, len(grid.shape)), 1
        shape, strides = (tuple(each[axis] for axis in axes) for each in grid[:2])
        grid = grid._replace(shape=shape, strides=strides)
    spec, shared_values = check_splat(values, grid, as_ints(size), options)
    batch, dtype = common_batch(values.shape[0], grid.shape[0]), values.dtype
    scatter = bind(push, (batch, values.shape[1], *size), spec)
    flattens = len(values.shape) - 2 > MAX_POINT_AXES

    def reshaped(values: Tensor, grid: Tensor) -> Tensor:
        if is_flow:
            grid = grid.permute(axes)
        if flattens:
            values, grid = values.flatten(2), grid.flatten(1, -2)
        if shared_values:
            if dtype in HALVES:  # their gradient is summed over the batch
                values = values.float()
            values = values.expand(grid.shape[0], *values.shape[1:])
        image = scatter(values, grid)
        return image if image.dtype == dtype else image.to(dtype)

    return reshaped if is_flow or flattens or shared_values else scatter


_OPERATION = Operation(
    "splat(Tensor values, Tensor grid, SymInt[] size, str mode, str[] padding_mode, "
    "bool align_corners, str source, str order) -> Tensor",
    _prepare,
    autocast={"values": "grid"},
)
