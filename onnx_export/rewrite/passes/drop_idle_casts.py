"""Removes the casts with which a function takes several types, once it is inlined for one."""

from collections.abc import Container

import onnx_ir as ir


def drop_idle_casts(model: ir.Model, kept: Container[ir.Node]) -> None:
    """The values must have their types. The nodes in `kept` stay as they are."""
    for graph in list(model.graphs()):
        for node in reversed(graph):
            if node in kept or node.domain or node.op_type not in ("Cast", "CastLike"):
                continue
            source, result = node.inputs[0], node.outputs[0]
            if source is None or source.dtype is None:
                continue
            if source.dtype == result.dtype:
                if node.op_type == "CastLike" and _is_private(source, kept):
                    # This is a call's result, whose name the model's user knows.
                    result.replace_all_uses_with(source, replace_graph_outputs=True)
                    source.name, source.shape = result.name, result.shape
                elif not result.is_graph_output():
                    result.replace_all_uses_with(source)
            if not (result.uses() or result.is_graph_output()):
                graph.remove(node, safe=True)


def _is_private(value: ir.Value, kept: Container[ir.Node]) -> bool:
    """Whether an inlined node makes it for one reader beside it."""
    producer, readers = value.producer(), value.consumers()
    if producer is None or producer in kept or value.is_graph_output():
        return False
    return len(readers) == 1 and readers[0].graph is producer.graph
