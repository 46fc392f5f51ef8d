"""Sorts a graph's nodes, and refuses a cycle."""

from collections.abc import Iterator, Sequence

import onnx

from onnx_export.model.loading import ModelError
from onnx_export.model.protos import subgraphs


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node needs from its graph, through its subgraphs too."""
    yield from node.input
    for _, graph in subgraphs(node.attribute):
        local = {value.name for value in (*graph.input, *graph.initializer)}
        local.update(name for part in graph.node for name in part.output)
        needed = [name for part in graph.node for name in _reads(part)] + [
            value.name for value in graph.output
        ]
        yield from (name for name in dict.fromkeys(needed) if name not in local)


def sorted_indices(nodes: Sequence[onnx.NodeProto]) -> list[int]:
    """A topological order that keeps the file's order where that is already one."""
    makers = {
        name: index for index in reversed(range(len(nodes))) for name in nodes[index].output if name
    }
    done: dict[int, None] = {}
    for root in range(len(nodes)):
        stack = {} if root in done else {root: _reads(nodes[root])}
        while stack:
            index = next(reversed(stack))
            name = next(
                (name for name in stack[index] if name in makers and makers[name] not in done), None
            )
            if name is None:
                done[stack.popitem()[0]] = None
            elif makers[name] in stack:
                raise ModelError(f"the graph has a cycle: {name!r} depends on itself")
            else:
                stack[makers[name]] = _reads(nodes[makers[name]])
    return list(done)
