"""The calls that an export holds as placeholders until it knows the opset, and their forms."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from onnx_export.rewrite.dtypes import to_torch_dtype
from onnx_export.rewrite.targets import Target
from torch_ext.call.spec import Spec, decode
from torch_ext.dispatch.declaration import COUNTS, SIZES, Stock
from torch_ext.dispatch.kernel import KERNELS, Kernel
from torch_ext.stock.form import Capabilities, Form, choose_form
from torch_ext.stock.primitives import Size

DOMAIN = "gridwarp"  # of the placeholders, and of the functions that the operator library fuses
VERSION = 1
EXPORTED = {each.stock.op: each for each in KERNELS if each.stock}


class Sampler(NamedTuple):
    """One call of a sampler. It outlives its placeholder, whose values keep their names."""

    kernel: Kernel
    stock: Stock
    spec: Spec
    counts: tuple[int, ...]  # an attention's points per level, or a correlation's radius
    data: ir.Value
    grid: ir.Value | None
    result: ir.Value

    @property
    def scatters(self) -> bool:
        return self.stock.scatters

    @property
    def sums_batch(self) -> bool:
        """Whether a batch is scattered into one image, as for the gradient of a shared one."""
        return self.scatters and dims_of(self.result)[0] == 1 and dims_of(self.grid)[0] != 1

    def form(self, target: Target, opset: int) -> Form:
        data, grid = (to_torch_dtype(x.dtype) for x in (self.data, self.grid or self.data))  # type: ignore[arg-type]
        sizes = dims_of(self.result if self.scatters else self.data)[2:]
        form = choose_form(self.spec, data, grid, sizes, target.capabilities(opset))
        return form._replace(native=form.native and not self.scatters)

    def standard_form(
        self, tensors: Sequence[Any], sizes: Sequence[Size], runtime: Capabilities
    ) -> Any:
        """The result in ONNX's own operators, from a `Symbol` for each of its operands."""
        by_type = {SIZES: sizes, COUNTS: self.counts, "str": self.spec}
        result = self.stock.form(*tensors, *map(by_type.get, self.kernel.options.values()), runtime)
        return result.sum(0).unsqueeze(0) if self.sums_batch else result


def placeholders(model: ir.Model) -> Iterator[tuple[ir.Node, Sampler]]:
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.domain == DOMAIN and (kernel := EXPORTED.get(node.op_type)) and kernel.stock:
            inputs: dict[str | None, Any] = dict(zip(kernel.tensors, node.inputs, strict=False))
            spec = decode(node.attributes["spec"].as_string())
            counts = tuple(node.attributes.get_ints("counts", ()))
            values = inputs[kernel.data], inputs.get(kernel.stock.coordinates), node.outputs[0]
            yield node, Sampler(kernel, kernel.stock, spec, counts, *values)


def dims_of(value: ir.Value | None) -> list[Any]:
    assert value is not None and value.shape is not None
    return list(value.shape)
