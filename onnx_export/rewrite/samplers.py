"""The calls that an export holds as placeholders until it knows the opset, and their forms."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import onnx_ir as ir

from onnx_export.rewrite.dtypes import to_torch_dtype
from onnx_export.rewrite.targets import Target
from torch_ext import stock
from torch_ext.call.spec import Spec, decode
from torch_ext.call.weighted import Window
from torch_ext.stock.form import Capabilities, Form, choose_form
from torch_ext.stock.primitives import Size, common_batch

DOMAIN = "gridwarp"  # of the placeholders, and of the functions that the operator library fuses
VERSION = 1


class Operands(NamedTuple):
    """A placeholder's tensor inputs. Scalar sizes may follow them."""

    names: tuple[str, ...]
    data: int = 0  # the place of the values that it samples or scatters
    grid: int | None = 1  # and of its coordinates


OPERANDS = {
    "Pull": Operands(("image", "grid")),
    "Push": Operands(("samples", "grid")),
    "Weigh": Operands(("image", "grid", "weights")),
    "Attend": Operands(("value", "locations", "weights")),
    "Correlate": Operands(("queries", "image", "centres"), data=1, grid=2),
    "Prefilter": Operands(("image",), grid=None),
}


class Sampler(NamedTuple):
    """One call of a sampler. It outlives its placeholder, whose values keep their names."""

    op: str  # a key of `OPERANDS`
    spec: Spec
    counts: tuple[int, ...]  # an attention's points per level, or a correlation's radius
    data: ir.Value
    grid: ir.Value | None
    result: ir.Value

    @property
    def scatters(self) -> bool:
        return self.op == "Push"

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
        spec, call = self.spec, cast(Any, [self.op, *tensors])
        match call:
            case "Pull", image, grid:
                return stock.pull(image, grid, sizes or grid.shape[1:-1], spec, runtime)
            case "Push", samples, grid:
                shape = [common_batch(samples.shape[0], grid.shape[0]), samples.shape[1], *sizes]
                image = stock.push(samples, grid, shape, spec, runtime)
                return image.sum(0).unsqueeze(0) if self.sums_batch else image
            case "Weigh", image, grid, weights:
                return stock.weigh(spec, image, grid, weights, runtime)
            case "Attend", value, locations, weights:
                return stock.attend(value, locations, weights, sizes, self.counts, runtime)
            case "Correlate", queries, image, centres:
                return stock.lookup(queries, image, centres, Window(spec, self.counts), runtime)
        return stock.prefilter(tensors[0], spec, runtime)


def placeholders(model: ir.Model) -> Iterator[tuple[ir.Node, Sampler]]:
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.domain == DOMAIN and (operands := OPERANDS.get(node.op_type)):
            data = node.inputs[operands.data]
            grid = None if operands.grid is None else node.inputs[operands.grid]
            assert data is not None
            spec = decode(node.attributes["spec"].as_string())
            counts = tuple(node.attributes.get_ints("counts", ()))
            yield node, Sampler(node.op_type, spec, counts, data, grid, node.outputs[0])


def dims_of(value: ir.Value | None) -> list[Any]:
    assert value is not None and value.shape is not None
    return list(value.shape)
