"""For a runtime that has no Clip of integers and no Equal of bools: says them with other ops."""

import onnx_ir as ir


def respell(model: ir.Model) -> None:
    for node in list(ir.traversal.RecursiveGraphIterator(model.graph)):
        first = node.inputs[0] if node.inputs and not node.domain else None
        if first is None or first.dtype is None:
            continue
        if node.op_type == "Clip" and first.dtype.is_integer():
            bounds = zip(("Max", "Min"), node.inputs[1:], strict=False)
            _chain(node, first, [(op, [x]) for op, x in bounds if x] or [("Identity", [])])
        elif node.op_type == "Equal" and first.dtype == ir.DataType.BOOL:
            _chain(node, first, [("Xor", [node.inputs[1]]), ("Not", [])])


def _chain(node: ir.Node, value: ir.Value, steps: list[tuple[str, list[ir.Value | None]]]) -> None:
    """Replaces the node with ops that each take the last one's result, and further operands."""
    assert node.graph is not None
    old, nodes = node.outputs[0], []
    for op, operands in steps:
        result = ir.Value(name=f"{old.name}/{op}", type=old.type, shape=old.shape)
        nodes.append(ir.node(op, [value, *operands], outputs=[result], name=result.name))
        value = result
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], nodes, [old], [value])
