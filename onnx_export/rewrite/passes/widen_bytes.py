"""For a runtime that can only cast uint8: moves and measures such a tensor as float32."""

from collections.abc import Iterable

import onnx_ir as ir

_BYTE, _FLOAT = ir.DataType.UINT8, ir.DataType.FLOAT
#: Ops that do the same to float32 numbers as to the bytes that they equal.
_INDIFFERENT = (
    *("Shape", "Size", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Expand", "Tile", "Slice", "Split", "Concat", "Gather", "GatherElements", "GatherND"),
)


def widen_bytes(model: ir.Model, results: Iterable[ir.Value] = ()) -> dict[ir.Value, ir.Value]:
    """`results` are casts of float32 that lose nothing. Returns the float32 of each such value.

    Casts that nothing reads any more are left behind.
    """
    wide = {x: source for x in results if x.dtype == _BYTE and (source := _float_source(x))}
    for graph in list(model.graphs()):  # each before its subgraphs
        own = dict(wide)  # with the casts that only this graph sees
        for node in list(graph):
            first = node.inputs[0] if node.inputs and not node.domain else None
            if first is None or first.dtype != _BYTE:
                continue
            if node.op_type == "Cast" and first in own:
                node.replace_input_with(0, own[first])
            elif node.op_type == "Cast" and node.outputs[0].dtype == _FLOAT:
                own[first] = node.outputs[0]
            elif node.op_type in _INDIFFERENT:
                for position, value in enumerate(node.inputs):
                    if value is not None and value.dtype == _BYTE:
                        if value not in own:
                            graph.insert_before(node, cast := _cast(value, _FLOAT))
                            own[value] = cast.outputs[0]
                        node.replace_input_with(position, own[value])
                if node.outputs[0].dtype == _BYTE:
                    own |= _widen_outputs(graph, node)
    return wide


def _float_source(value: ir.Value) -> ir.Value | None:
    node = value.producer()
    source = node.inputs[0] if node and node.op_type == "Cast" else None
    return source if source and source.dtype == _FLOAT else None


def _like(value: ir.Value, dtype: ir.DataType) -> ir.Value:
    return ir.val(f"{value.name}/{dtype.name.lower()}", dtype, value.shape)


def _cast(value: ir.Value, dtype: ir.DataType) -> ir.Node:
    return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[_like(value, dtype)])


def _widen_outputs(graph: ir.Graph, node: ir.Node) -> dict[ir.Value, ir.Value]:
    """Replaces the node with one that gives float32, and a cast back for each output."""
    floats = [_like(value, _FLOAT) for value in node.outputs]
    widened = ir.node(node.op_type, node.inputs, node.attributes, outputs=floats, name=node.name)
    casts = [_cast(value, _BYTE) for value in floats]
    narrow = [each.outputs[0] for each in casts]
    ir.convenience.replace_nodes_and_values(
        graph, node, [node], [widened, *casts], node.outputs, narrow
    )
    return dict(zip(narrow, floats, strict=True))
