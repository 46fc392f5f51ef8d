"""The calls that an export holds as placeholders until it knows the opset, and their forms."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from onnx_export.rewrite.dtypes import to_torch_dtype
from onnx_export.rewrite.targets import Target
from torch_ext import stock
from torch_ext.call.spec import Spec, decode
from torch_ext.stock.form import Capabilities, Form, choose_form
from torch_ext.stock.primitives import Size, common_batch

DOMAIN = "gridwarp"  # of the placeholders, and of the functions that the operator library fuses
VERSION = 1

#: Each placeholder's tensor inputs. Scalar sizes may follow them.
OPERANDS = {"Pull": ("image", "grid"), "Push": ("samples", "grid")}


class Sampler(NamedTuple):
    """One call of a sampler. It outlives its placeholder, whose values keep their names."""

    op: str  # a key of `OPERANDS`
    spec: Spec
    data: ir.Value
    grid: ir.Value
    result: ir.Value

    @property
    def scatters(self) -> bool:
        return self.op == "Push"

    @property
    def sums_batch(self) -> bool:
        """Whether a batch is scattered into one image, as for the gradient of a shared one."""
        return self.scatters and dims_of(self.result)[0] == 1 and dims_of(self.grid)[0] != 1

    def form(self, target: Target, opset: int) -> Form:
        data, grid = (to_torch_dtype(value.dtype) for value in (self.data, self.grid))  # type: ignore[arg-type]
        sizes = dims_of(self.result if self.scatters else self.data)[2:]
        form = choose_form(self.spec, data, grid, sizes, target.capabilities(opset))
        return form._replace(native=form.native and not self.scatters)

    def standard_form(
        self, tensors: Sequence[Any], sizes: Sequence[Size], runtime: Capabilities
    ) -> Any:
        """The result in ONNX's own operators, from a `Symbol` for each of `OPERANDS`."""
        data, grid = tensors
        if not self.scatters:
            return stock.pull(data, grid, sizes or grid.shape[1:-1], self.spec, runtime)
        shape = [common_batch(data.shape[0], grid.shape[0]), data.shape[1], *sizes]
        image: Any = stock.push(data, grid, shape, self.spec, runtime)
        return image.sum(0).unsqueeze(0) if self.sums_batch else image


def placeholders(model: ir.Model) -> Iterator[tuple[ir.Node, Sampler]]:
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.domain == DOMAIN and node.op_type in OPERANDS:
            data, grid, *_ = node.inputs
            assert data is not None and grid is not None
            spec = decode(node.attributes["spec"].as_string())
            yield node, Sampler(node.op_type, spec, data, grid, node.outputs[0])


def dims_of(value: ir.Value) -> list[Any]:
    assert value.shape is not None
    return list(value.shape)
