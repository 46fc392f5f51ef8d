"""Folds the exporter's constants and shape arithmetic, but never a weight."""

from collections.abc import Collection

import onnx_ir as ir
import onnx_ir.passes.common as common
from onnxscript.optimizer import fold_constants

_CONVOLUTIONS = ("Conv", "ConvTranspose")


def tidy(model: ir.Model, weights: Collection[str]) -> None:
    """Afterwards the initializers are those of `weights` that the graph uses, and no others."""
    graph, count = model.graph, len(model.graph.inputs)
    hidden = {
        value: value.const_value for value in graph.initializers.values() if value.name in weights
    }
    names = {value: value.name for value in (*graph.inputs, *hidden)}
    for value in hidden:  # disguised as inputs, which nothing folds
        graph.initializers.pop(value.name)  # type: ignore[arg-type]
        value.const_value = None
        value.name = f"weight:{value.name}"
        graph.inputs.append(value)

    common.InlinePass()(model)
    common.NameFixPass()(model)
    fold_constants(model, onnx_shape_inference=True)
    common.RemoveUnusedNodesPass()(model)
    for each in model.graphs():
        _initializers_to_constants(each)
        _numbers_to_tensors(each)
        _drop_zero_biases(each)
    common.IdentityEliminationPass()(model)
    common.CommonSubexpressionEliminationPass()(model)
    common.OutputFixPass()(model)
    common.RemoveUnusedNodesPass()(model)
    common.RemoveUnusedOpsetsPass()(model)

    for value in graph.inputs:  # the passes rename an input that is also an output
        value.name = names[value]
    while len(graph.inputs) > count:
        value = graph.inputs.pop(count)
        if value.uses():
            value.const_value = hidden[value]
            graph.register_initializer(value)


def _initializers_to_constants(graph: ir.Graph) -> None:
    nodes = []
    for value in list(graph.initializers.values()):
        assert value.const_value is not None
        node = ir.node("Constant", [], {"value": value.const_value})
        constant = node.outputs[0]
        constant.type = ir.TensorType(value.const_value.dtype)
        constant.shape = ir.Shape(value.const_value.shape.numpy())
        constant.name = value.name
        ir.convenience.replace_all_uses_with(value, constant, replace_graph_outputs=True)
        nodes.append(node)
    graph.initializers.clear()
    if len(graph):
        graph.insert_before(graph[0], nodes)
    else:
        graph.extend(nodes)


def _numbers_to_tensors(graph: ir.Graph) -> None:
    """onnxruntime's float16 converter and shape inference know only a Constant's `value`."""
    for node in graph:
        if node.op_type == "Constant" and "value" not in node.attributes:
            tensor = ir.convenience.get_const_tensor(node.outputs[0])
            assert tensor is not None
            node.attributes.clear()
            node.attributes.add(ir.AttrTensor("value", tensor))


def _drop_zero_biases(graph: ir.Graph) -> None:
    """torch adds one to each convolution, and onnxruntime's quantizer fails on a computed bias."""
    for node in graph:
        bias = node.inputs[2] if node.op_type in _CONVOLUTIONS and node.inputs[2:] else None
        if bias is not None and (maker := bias.producer()):
            source = maker.inputs[0] if maker.op_type == "Expand" else bias
            constant = ir.convenience.get_const_tensor(source) if source else None
            if constant is not None and not constant.numpy().any():
                node.resize_inputs(2)
