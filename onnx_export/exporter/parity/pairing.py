"""Keeps track of the ONNX value that each captured node became, while passes rewrite the graph."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
from torch.fx import Graph, Node


class Pairing:
    """Made before any pass. All this stays beside the graph, so no path reaches the file."""

    def __init__(self, model: ir.Model, graph: Graph, results: Mapping[Node, Any]) -> None:
        self._model = model
        values = {}
        for node, result in results.items():
            if not isinstance(result, Sequence):
                values[node] = result
                continue
            picks: list[Any] = [user for user in node.users if user.target is operator.getitem]
            values.update({user: result[user.args[1]] for user in picks})
        # torch has already inlined its functions, whose results passed their names on.
        present = _by_name(model.graph)
        main = {node: x for node, x in values.items() if node.graph is graph}
        values = {node: present.get(x.name, x) for node, x in main.items()}
        self._traces = {node: (x, x.name, tuple(x.uses())) for node, x in values.items()}
        self._outputs = {value: index for index, value in enumerate(model.graph.outputs)}

    def names(self) -> dict[Node, str]:
        """The name of each node's value in the main graph as it is now, if that still has it."""
        graph = self._model.graph
        present = _by_name(graph)
        names = {}
        for node, (value, name, uses) in self._traces.items():
            # A pass that merges or drops a value gives its users another; one that replaces it
            # passes its name on.
            operands = (user.inputs[i : i + 1] for user, i in uses if user.graph is graph)
            heirs = [value, *(x for each in operands for x in each), present.get(name)]
            heirs += [graph.outputs[self._outputs[value]]] if value in self._outputs else []
            if heir := next((x for x in heirs if x and present.get(x.name) is x), None):
                names[node] = str(heir.name)
        return names


def _by_name(graph: ir.Graph) -> dict[str | None, ir.Value]:
    return {x.name: x for x in (*graph.inputs, *(x for node in graph for x in node.outputs))}
