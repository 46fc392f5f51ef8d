"""Keeps track of the ONNX value that each captured node became, while passes rewrite the graph."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
from torch.fx import Node


class Pairing:
    """Made before any pass. All this stays beside the graph, so no path reaches the file."""

    def __init__(self, model: ir.Model, results: Mapping[Node, Any]) -> None:
        self._model = model
        values = {}
        for node, result in results.items():
            if not isinstance(result, Sequence):
                values[node] = result
                continue
            picks: list[Any] = [user for user in node.users if user.target is operator.getitem]
            values.update({user: result[user.args[1]] for user in picks})
        self._traces = {node: (x, x.name, tuple(x.uses())) for node, x in values.items()}

    def names(self) -> dict[Node, str]:
        """The name of each node's value in the main graph as it is now, if that still has it."""
        graph = self._model.graph
        present = {value.name: value for node in graph for value in node.outputs}
        present |= {value.name: value for value in graph.inputs}
        names = {}
        for node, (value, name, uses) in self._traces.items():
            # A pass that merges or drops a value gives its users another; one that replaces it
            # passes its name on.
            operands = (user.inputs[i : i + 1] for user, i in uses if user.graph is graph)
            heirs = [value, *(x for each in operands for x in each), present.get(name)]
            if kept := [x.name for x in heirs if x is not None and present.get(x.name) is x]:
                names[node] = str(kept[0])
        return names
