"""Replaces the placeholder that an export leaves for each sampler with nodes for the target."""

from typing import Any

import onnx_ir as ir

from onnx_export.rewrite.emitter import Emitter
from onnx_export.rewrite.functions import Functions, attributes_of, is_in_the_domain
from onnx_export.rewrite.samplers import DOMAIN, Sampler, dims_of, placeholders
from onnx_export.rewrite.symbol import SLICED, is_slice
from onnx_export.rewrite.targets import Target
from torch_ext.call.sources import SOURCES
from torch_ext.stock.form import Capabilities


def expand_samplers(model: ir.Model, target: Target, *, guard: bool) -> list[Sampler]:
    """Returns the samplers, with the values of the new graph."""
    opset = model.opset_imports[""]
    runtime = target.capabilities(opset)._replace(guard=guard)
    model.opset_imports.pop(DOMAIN, None)
    functions, samplers = Functions(model), []
    for node, sampler in placeholders(model):
        fuses = target.fuses and is_in_the_domain(sampler)
        fused = _as_call(node, sampler, opset, runtime, functions) if fuses else None
        samplers.append(fused or _flat(node, sampler, opset, runtime))
    return samplers


def _flat(node: ir.Node, sampler: Sampler, opset: int, runtime: Capabilities) -> Sampler:
    emitter = Emitter(node, opset)
    tensors = [emitter.input(value, dims_of(value)) for value in _tensors(node, sampler)]
    sizes = [emitter.size(value, dim) for value, dim in _sizes(node, sampler)]
    return sampler._replace(result=emitter.finish(sampler.standard_form(tensors, sizes, runtime)))


def _as_call(
    node: ir.Node, sampler: Sampler, opset: int, runtime: Capabilities, functions: Functions
) -> Sampler | None:
    """Writes the sampler as the call of a function, unless it is just one GridSample."""
    arguments, sizes = _tensors(node, sampler), _sizes(node, sampler)
    untransposed = _components_first(sampler)
    if untransposed is not None:
        arguments[1] = untransposed

    body = Emitter(node, opset)
    inputs = list(map(_parameter, sampler.kernel.tensors, arguments))
    tensors: list[Any] = [body.input(value, dims_of(value)) for value in inputs]
    if untransposed is not None:
        tensors[1] = tensors[1].permute(0, *range(2, len(tensors[1].shape)), 1)
    if sizes:
        inputs.append(ir.val("size", ir.DataType.INT64, [len(sizes)]))
    lengths = body.sizes(inputs[-1], [dim for _, dim in sizes]) if sizes else []
    result = sampler.standard_form(tensors, lengths, runtime)
    nodes = body.needed(result)
    if [each.op_type for each in nodes[untransposed is not None :]] == ["GridSample"]:
        return None

    attributes = attributes_of(sampler, components_first=untransposed is not None)
    name = functions.define(sampler.stock.op, inputs, nodes, attributes)
    caller = Emitter(node, opset)
    operands = [caller.input(value, ()) for value in arguments]
    if sizes:
        operands.append(caller.vector([caller.size(value, dim) for value, dim in sizes]))
    call = caller.node(name, operands, result.dtype, result.shape, domain=DOMAIN, **attributes)
    call.value.meta[SLICED] = is_slice(result.value)
    grid = sampler.grid if untransposed is None else untransposed
    return sampler._replace(grid=grid, result=caller.finish(call))


def _parameter(name: str, argument: ir.Value) -> ir.Value:
    """What stands for `argument` inside a function."""
    parameter = ir.Value(name=name, type=argument.type, shape=argument.shape)
    parameter.meta[SLICED] = is_slice(argument)
    return parameter


def _tensors(node: ir.Node, sampler: Sampler) -> list[ir.Value]:
    tensors = [value for value in node.inputs[: len(sampler.kernel.tensors)] if value is not None]
    if sampler.scatters and dims_of(sampler.grid)[0] == dims_of(sampler.result)[0]:
        tensors[0] = _unexpanded(tensors[0])
    return tensors


def _sizes(node: ir.Node, sampler: Sampler) -> list[tuple[ir.Value, Any]]:
    """The scalars that the tensors' shapes do not tell, each with its length or its name."""
    scalars = [value for value in node.inputs[len(sampler.kernel.tensors) :] if value]
    if sampler.stock.spec:  # it samples several images, and these are their sizes
        constants = map(ir.convenience.get_const_tensor, scalars)
        dims = [ir.SymbolicDim(None) if x is None else x.numpy().item() for x in constants]
        return list(zip(scalars, dims, strict=True))
    if not sampler.scatters and SOURCES[sampler.spec.source].per_point:
        return []
    return list(zip(scalars, dims_of(sampler.result)[2:], strict=True))


def _components_first(sampler: Sampler) -> ir.Value | None:
    """A pull's grid before a Transpose moved its components last, which the library can skip."""
    takes_it = "components_first" in sampler.stock.attributes and not sampler.scatters
    if not takes_it or not SOURCES[sampler.spec.source].per_point:
        return None
    node, axes = sampler.grid.producer() if sampler.grid else None, len(dims_of(sampler.grid))
    if node is None or (node.domain, node.op_type) != ("", "Transpose"):
        return None
    source, order = node.inputs[0], node.attributes.get_ints("perm", ())
    is_known = source is not None and source.shape is not None and source.dtype is not None
    return source if is_known and tuple(order) == (0, *range(2, axes), 1) else None


def _unexpanded(values: ir.Value) -> ir.Value:
    """`values` before `splat` expanded their batch of 1; onnxruntime has no bfloat16 Expand."""
    node = values.producer()
    source = node.inputs[0] if node and node.op_type == "Expand" else None
    if source and source.shape is not None and list(source.shape) == [1, *dims_of(values)[1:]]:
        return source
    return values
