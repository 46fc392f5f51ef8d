"""Runs the captured graph node by node, beside the values that onnxruntime computed."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from onnx_export.checker.judge.numerics import difference, relative_error
from onnx_export.checker.judge.origin import Link
from onnx_export.exporter.capture.example import to_array
from onnx_export.exporter.capture.lines import line_of, place_of
from onnx_export.exporter.capture.translations import how_to_translate, name_of
from onnx_export.exporter.parity.replay import Adopting
from onnx_export.model.arrays import Array
from onnx_export.report.tolerance import Tolerance
from onnx_export.rewrite.dtypes import to_tensor

ALIKE = 10  # an error within this factor of torch's own is rounding


class Stepper:
    """`names` has the ONNX value of each node, and `fetch` gives onnxruntime's array for one."""

    def __init__(
        self,
        program: torch.export.ExportedProgram,
        names: Mapping[Node, str],
        fetch: Callable[[str], Array | None],
        tolerance: Tolerance,
    ) -> None:
        self._program, self._names = program, names
        self._fetch, self._tolerance = fetch, tolerance
        self._pure: dict[Node, Any] = {}  # by torch alone
        self._theirs: dict[Node, Any] = {}  # onnxruntime's, or torch's from those
        self._links: dict[Node, list[Link]] = defaultdict(list)  # a node's own, or its nearest
        self._count = 0

    def run(self, leaves: Sequence[Any]) -> list[tuple[Array, Link | None]]:
        """For each output of the ONNX graph: what the captured graph gives, and its link."""
        program, graph = self._program, self._program.graph
        state, given = {**program.state_dict, **program.constants}, iter(leaves)
        inputs = zip(
            graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
        )
        for node, spec in inputs:
            value = next(given) if spec.kind == InputKind.USER_INPUT else state[spec.target]
            self._pure[node] = self._theirs[node] = value
        last_reader = {source: node for node in graph.nodes for source in node.all_input_nodes}
        for node in graph.nodes:
            if node.op == "get_attr":
                part = operator.attrgetter(node.target)(program.graph_module)
                self._pure[node] = self._theirs[node] = part
            elif node.op == "call_function":
                self._step(node)
                for source in (x for x in node.all_input_nodes if last_reader[x] is node):
                    del self._pure[source], self._theirs[source]
        results = zip(
            graph.output_node().args[0], program.graph_signature.output_specs, strict=True
        )
        return [
            (
                to_array(self._pure[node]),
                self._links[node][0] if node in self._names and self._links[node] else None,
            )
            for node, spec in results
            if spec.kind == OutputKind.USER_OUTPUT and node is not None
        ]

    def _step(self, node: Node) -> None:
        pure = self._pure[node] = self._theirs[node] = _call(node, self._pure.__getitem__)
        parents = list(dict.fromkeys(x for each in node.all_input_nodes for x in self._links[each]))
        self._links[node], actual = parents, self._actual(node)
        alone = None
        # Its inputs may be nonsense by now.
        with suppress(Exception), Adopting(self._choices(node)):
            alone = self._theirs[node] = _call(node, self._theirs.__getitem__)
        if actual is None or not isinstance(pure, Tensor | int | float):
            return
        if actual.size == 1 and not isinstance(pure, Tensor):
            actual = actual.reshape(())
        if _is_unrepeatable(node.target):
            self._pure[node] = self._theirs[node] = _like(pure, actual)
            return
        link = self._link(node, parents)
        link.measure(actual, to_array(pure), self._tolerance)
        if alone is not None:
            link.measure_alone(actual, to_array(alone))
        if link.jumps and self._is_rounding(node, actual, alone):
            link.own_error, link.fault = 0.0, ""
        self._links[node] = [link]
        self._theirs[node] = _like(pure if alone is None else alone, actual)

    def _actual(self, node: Node) -> Array | None:
        return self._fetch(self._names[node]) if node in self._names else None

    def _choices(self, node: Node) -> Mapping[str, list[Tensor]]:
        """onnxruntime's results of a node, which torch may take over at a tie."""
        picks = [user for user in node.users if user.target is operator.getitem]
        arrays = [x for x in map(self._actual, [node, *picks]) if isinstance(x, np.ndarray)]
        return defaultdict(lambda: [to_tensor(ir.Tensor(x)) for x in arrays], push=[])

    def _is_rounding(self, node: Node, actual: Array, result: Any) -> bool:
        """Whether torch's own error is as large, as it is where a result is a small difference."""

        def widened(source: Node) -> Any:
            return pytree.tree_map_only(
                Tensor, lambda x: x.double() if x.is_floating_point() else x, self._theirs[source]
            )

        if not (isinstance(result, Tensor) and result.is_floating_point()):
            return False
        try:
            own, exact = to_array(result), to_array(_call(node, widened))
        except Exception:  # the operator may have no form for float64
            return False
        if relative_error(actual, own) > ALIKE * relative_error(own, exact):
            return False
        if (found := difference(actual, own, Tolerance())) is None or found.wrong is None:
            return found is None
        # A few huge elements, such as a mask's, must not excuse the others.
        alike = np.abs(exact) <= ALIKE * np.abs(exact[found.wrong]).max()
        worst = np.abs(actual - exact)[found.wrong].max()
        return bool(worst <= ALIKE * np.abs(own - exact)[alike].max(initial=0))

    def _link(self, node: Node, parents: list[Link]) -> Link:
        source: Any = node.args[0] if node.target is operator.getitem else node
        maker = name_of(source.target) + place_of(source)
        details = {"operator": name_of(source.target), "line": line_of(source)}
        fix = "its translation, or onnxruntime's kernel for that, gives another result here: "
        fix += how_to_translate(source.target)
        if isinstance(source.target, torch._ops.HigherOrderOperator):
            fix = "export each branch or body alone, which names the operator inside it"
        self._count += 1
        return Link(self._names[node], maker, parents, self._count, fix, details)


def _is_unrepeatable(target: Any) -> bool:
    """Whether torch computes no contents for this operator, or other ones each time."""
    is_empty = str(target).startswith(("onnx_symbolic.", "aten.empty", "aten.new_empty"))
    return is_empty or torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


def _call(node: Node, value_of: Callable[[Node], Any]) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    # A real tensor may have other strides than the tracer's had.
    function: Any = torch.reshape if node.target is torch.ops.aten.view.default else node.target
    return function(*args, **kwargs)


def _like(own: Any, array: Array) -> Any:
    """An array of onnxruntime's as a value of the kind of torch's `own`."""
    tensor = to_tensor(ir.Tensor(array))
    if not isinstance(own, Tensor):
        return type(own)(tensor.item()) if tensor.numel() == 1 else own
    if own.is_complex() and tensor.shape[-1:] == (2,):
        tensor = torch.view_as_complex(tensor)
    return torch.empty_like(own).copy_(tensor) if tensor.shape == own.shape else tensor.to(own)
