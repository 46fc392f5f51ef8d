"""The local functions that the operator library fuses, as in docs/reference/onnx-domain.md."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_export.rewrite.samplers import DOMAIN, VERSION, Sampler
from torch_ext.call.modes import MODES
from torch_ext.call.spec import Spec
from torch_ext.dispatch.declaration import COUNTS

MOST_FUSED_BODIES = 128  # per op: the names that the library registers


def is_in_the_domain(sampler: Sampler) -> bool:
    """Version 1 has no float labels."""
    dtype = sampler.data.dtype
    return not (MODES[sampler.spec.mode].votes and dtype and dtype.is_floating_point())


def attributes_of(sampler: Sampler, components_first: bool) -> dict[str, Any]:
    """All that the library knows of a call, since it never reads the body."""
    spec = sampler.spec
    known = {
        "mode": spec.mode,
        "padding": ",".join(spec.padding),
        "align_corners": int(spec.align_corners),
        "source": spec.source,
        "order": spec.order,
        "derivative": spec.derivative,
        "components_first": int(components_first),
        "fill": _fill(spec),
        "sum_batch": int(sampler.sums_batch),
    }
    known |= {name: sampler.counts for name, x in sampler.kernel.options.items() if x == COUNTS}
    attributes = {name: known[name] for name in sampler.stock.attributes}
    return attributes | {"supersample": spec.supersample} if spec.supersample else attributes


def _fill(spec: Spec) -> ir.TensorProtocol:
    if all(isinstance(each, int) for each in spec.fills):
        return ir.tensor(np.array(spec.fill, np.int64 if max(spec.fills) < 2**63 else np.uint64))
    return ir.tensor(np.array(spec.fill, np.float64))


class Functions:
    """Adds functions to a model. Calls with the same body share one."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._names: dict[str, dict[bytes, str]] = {}  # by op, then by definition

    def define(
        self,
        op: str,
        inputs: Sequence[ir.Value],
        nodes: Sequence[ir.Node],
        attributes: Iterable[str],
    ) -> str:
        """The name of the function whose body is `nodes`, the last of which gives the result."""
        nodes = [*_widening(inputs), *nodes, *_narrowing(nodes[-1].outputs[0], inputs)]
        # Calls of other shapes share a body, and annotating it would need IR version 10.
        for value in (*inputs, *(value for node in nodes for value in node.outputs)):
            value.type = value.shape = None
        for index, node in enumerate(nodes):
            node.name = f"{node.op_type}_{index}"
            node.metadata_props.clear()
            for position, value in enumerate(node.outputs):
                value.name = f"{node.name}.{position}" if position else node.name
        result = nodes[-1].outputs[0]
        result.name = "result"

        opsets = {"": self._model.opset_imports[""]}
        graph = ir.Graph(inputs, [result], nodes=nodes, opset_imports=opsets)
        formals = [ir.Attr(name, ir.AttributeType.UNDEFINED, None) for name in attributes]
        function = ir.Function(DOMAIN, op, graph=graph, attributes=formals)
        definition = ir.to_proto(function).SerializeToString()
        names = self._names.setdefault(op, {})
        if definition not in names:
            function.name = names[definition] = f"{op}_{len(names)}"
            self._model.functions[function.identifier()] = function
            self._model.opset_imports[DOMAIN] = VERSION
        return names[definition]


def _widening(inputs: Sequence[ir.Value]) -> list[ir.Node]:
    """Casts each float32 input to float32, so that the body also takes halves.

    A float16 converter changes the types around a call, and does not enter the function.
    """
    casts = []
    for value in (each for each in inputs if each.dtype == ir.DataType.FLOAT):
        if uses := [use for use in value.uses() if use.node.op_type not in ("Cast", "Shape")]:
            casts.append(ir.node("Cast", [value], {"to": int(ir.DataType.FLOAT)}))
            for node, position in uses:
                node.replace_input_with(position, casts[-1].outputs[0])
    return casts


def _narrowing(result: ir.Value, inputs: Sequence[ir.Value]) -> list[ir.Node]:
    """Casts the result to whatever type the first input has."""
    casts, like = [], inputs[0]
    # onnxslim drops an input that the body ignores, such as a fixed size, but not from the calls.
    for ignored in (each for each in inputs if not each.uses()):
        casts.append(ir.node("CastLike", [ignored, like]))
        like = casts[-1].outputs[0]
    if casts or inputs[0].dtype == ir.DataType.FLOAT:
        casts.append(ir.node("CastLike", [result, like]))
    return casts


def is_past_the_library(call: ir.Node | None) -> bool:
    """Whether this calls a function of ours under a name that the library does not register."""
    if call is None or call.domain != DOMAIN:
        return False
    return int(call.op_type.rpartition("_")[2]) >= MOST_FUSED_BODIES
