"""Moves a model to another opset, or says which node cannot go there.

The converters only reliably go up. Going down, most nodes are valid as they stand, a few
differ in where an argument goes, and operators that did not exist yet are expanded into their
definitions.
"""

from typing import Any

import onnx
import onnx_ir as ir
import onnx_ir.passes.common as common
from onnxscript import version_converter

from onnx_export.rewrite.passes.annotate import annotate
from onnx_export.rewrite.quiet import quiet
from onnx_export.rewrite.validity import exists, objection

#: The opsets that onnxscript converts between. Later ones only add types, options and operators.
ONNXSCRIPT_OPSETS = range(18, 26)
DEFINITIONS = "gridwarp.definitions"


def set_opset(model: ir.Model, opset: int) -> None:
    """Raises `ValueError` for a node in the way. Going down, GridSample is the caller's job."""
    start = model.opset_imports[""]
    for stop in (min(opset, each) for each in (ONNXSCRIPT_OPSETS[0], ONNXSCRIPT_OPSETS[-1])):
        if (current := model.opset_imports[""]) < stop:
            with quiet():
                version_converter.convert_version(model, stop, fallback=True)
            if model.opset_imports[""] != stop:
                raise ValueError(f"onnx cannot convert this model from opset {current} to {stop}")
    if (current := model.opset_imports[""]) != opset:
        _restate(model, current, opset)
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        node.version = None
    needed = ir_version_for(opset)
    model.ir_version = max(model.ir_version, needed) if start <= opset else needed


def ir_version_for(opset: int) -> int:
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


def _restate(model: ir.Model, current: int, opset: int) -> None:
    while True:
        common.InlinePass()(model)
        annotate(model)
        nodes = [
            node for node in ir.traversal.RecursiveGraphIterator(model.graph) if not node.domain
        ]
        missing = [node for node in nodes if not exists(node.op_type, current, opset)]
        if not missing:
            break
        for node in missing:
            _call_definition(model, node, current, opset)
    for node in nodes:
        if node.op_type != "GridSample":
            _adapt(node, current, opset)
    model.opset_imports[""] = opset
    model.opset_imports.pop(DEFINITIONS, None)
    common.RemoveUnusedNodesPass()(model)


def _call_definition(model: ir.Model, node: ir.Node, current: int, opset: int) -> None:
    """Makes the node a call of a local function that holds the operator's definition."""
    if not onnx.defs.has(node.op_type, current):
        raise _refusal(node, opset, "onnx does not know it")
    schema: Any = onnx.defs.get_schema(node.op_type, current)  # its stubs lack the functions
    for name, attribute in schema.attributes.items():
        if name not in node.attributes and attribute.default_value.type:
            node.attributes.add(ir.serde.deserialize_attribute(attribute.default_value))
    for index, output in enumerate(node.outputs):
        output.name = output.name or f"{node.op_type}_unused_{index}"
    if schema.has_context_dependent_function:
        types = [ir.serde.serialize_value(x).type if x else onnx.TypeProto() for x in node.inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            max(v for v in schema.context_dependent_function_opset_versions if v <= current),
            ir.to_proto(node).SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    else:
        body = schema.get_function_with_opset_version(current) if schema.has_function else b""
    if not body:
        raise _refusal(node, opset, f"it needs opset {schema.since_version}")
    definition = onnx.FunctionProto.FromString(body)
    del definition.output[len(node.outputs) :]
    function = ir.serde.deserialize_function(definition)
    function.domain = node.domain = DEFINITIONS
    function.name = node.op_type = f"{node.op_type}_{len(model.functions)}"
    function.opset_imports[""] = current
    model.functions[function.identifier()] = function
    model.opset_imports[DEFINITIONS] = 1


def _adapt(node: ir.Node, current: int, opset: int) -> None:
    new, old = (onnx.defs.get_schema(node.op_type, version) for version in (current, opset))
    if "axes" in old.attributes and "axes" not in new.attributes:
        _axes_to_attribute(node, opset)
    if "num_outputs" in node.attributes and "num_outputs" not in old.attributes:
        _spell_out_split(node)

    for name, attribute in list(node.attributes.items()):
        if name not in old.attributes and _is_default(attribute, new):
            del node.attributes[name]
    if reason := objection(node, opset):
        raise _refusal(node, opset, reason)
    node.resize_inputs(min(len(node.inputs), old.max_input))


def _is_default(attribute: ir.Attr, schema: onnx.defs.OpSchema) -> bool:
    if attribute.name == "dilations":
        return set(attribute.value) == {1}
    formal = schema.attributes.get(attribute.name)
    if formal is None or not formal.default_value.type:
        return False
    return ir.serde.deserialize_attribute(formal.default_value).value == attribute.value


def _axes_to_attribute(node: ir.Node, opset: int) -> None:
    axes = node.inputs[1] if len(node.inputs) > 1 else None
    if axes is not None:
        constant = ir.convenience.get_const_tensor(axes)
        if constant is None:
            raise _refusal(node, opset, "its axes must be constant there")
        node.resize_inputs(1)
        if constant.size:
            node.attributes.add(ir.AttrInt64s("axes", constant.numpy().ravel().tolist()))
            node.attributes.pop("noop_with_empty_axes", None)


def _spell_out_split(node: ir.Node) -> None:
    """Without `num_outputs` the parts must be equal, so uneven ones are listed."""
    count, data = node.attributes.pop("num_outputs").as_int(), node.inputs[0]
    assert data is not None and node.graph is not None
    length = None if data.shape is None else data.shape[node.attributes.get_int("axis", 0)]
    if isinstance(length, int) and length % count:
        part = -(-length // count)
        parts = ir.node(
            "Constant", [], {"value_ints": [part] * (count - 1) + [length - part * (count - 1)]}
        )
        parts.outputs[0].name = f"{node.outputs[0].name}/parts"
        node.graph.insert_before(node, parts)
        node.resize_inputs(2)
        node.replace_input_with(1, parts.outputs[0])


def _refusal(node: ir.Node, opset: int, reason: str) -> ValueError:
    return ValueError(
        f"{node.op_type} at {node.outputs[0].name!r} cannot be written in opset {opset}: {reason}"
    )
