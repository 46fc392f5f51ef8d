"""Replaces the placeholder that an export leaves for each sampler with nodes for the target."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import onnx_ir as ir

from onnx_export.rewrite.dtypes import to_torch_dtype
from onnx_export.rewrite.emitter import Emitter
from onnx_export.rewrite.targets import Target
from torch_ext import stock
from torch_ext.call.spec import Spec, decode
from torch_ext.stock.form import Form, choose_form
from torch_ext.stock.primitives import common_batch

DOMAIN = "gridwarp"  # of the placeholders


class Sampler(NamedTuple):
    """One call of a sampler. It outlives its placeholder, whose values keep their names."""

    scatters: bool
    spec: Spec
    data: ir.Value
    grid: ir.Value
    result: ir.Value

    def form(self, target: Target, opset: int) -> Form:
        data, grid = (to_torch_dtype(value.dtype) for value in (self.data, self.grid))  # type: ignore[arg-type]
        sizes = _dims(self.result if self.scatters else self.data)[2:]
        form = choose_form(self.spec, data, grid, sizes, target.capabilities(opset))
        return form._replace(native=form.native and not self.scatters)


def placeholders(model: ir.Model) -> Iterator[tuple[ir.Node, Sampler]]:
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.domain == DOMAIN:
            data, grid, *_ = node.inputs
            assert data is not None and grid is not None
            spec = decode(node.attributes["spec"].as_string())
            yield node, Sampler(node.op_type == "Push", spec, data, grid, node.outputs[0])


def expand_samplers(model: ir.Model, target: Target, *, guard: bool) -> list[Sampler]:
    """Returns the samplers, with the values of the new graph."""
    opset = model.opset_imports[""]
    capabilities = target.capabilities(opset)._replace(guard=guard)
    samplers = []
    for node, sampler in placeholders(model):
        emitter, dims = Emitter(node, opset), _dims(sampler.result)
        shares = sampler.scatters and _dims(sampler.grid)[0] == dims[0]
        source = _unexpanded(sampler.data) if shares else sampler.data
        data: Any = emitter.input(source, _dims(source))
        grid: Any = emitter.input(sampler.grid, _dims(sampler.grid))
        sizes = [
            emitter.size(n, dim) for n, dim in zip(node.inputs[2:], dims[2:], strict=False) if n
        ]
        if sampler.scatters:
            shape = [common_batch(data.shape[0], grid.shape[0]), data.shape[1], *sizes]
            result = stock.push(data, grid, shape, sampler.spec, capabilities)
        else:
            points = sizes if sampler.spec.source == "affine" else grid.shape[1:-1]
            result = stock.pull(data, grid, points, sampler.spec, capabilities)
        samplers.append(sampler._replace(result=emitter.finish(result)))
    model.opset_imports.pop(DOMAIN, None)
    return samplers


def _unexpanded(values: ir.Value) -> ir.Value:
    """`values` before `splat` expanded their batch of 1; onnxruntime has no bfloat16 Expand."""
    node = values.producer()
    source = node.inputs[0] if node and node.op_type == "Expand" else None
    if source and source.shape is not None and list(source.shape) == [1, *_dims(values)[1:]]:
        return source
    return values


def _dims(value: ir.Value) -> list[Any]:
    assert value.shape is not None
    return list(value.shape)
