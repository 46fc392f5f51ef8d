"""Nodes added to a copy of the model so that onnxruntime shows each value's type and shape.

A probe is a `Shape` node whose output nobody reads. The profiler records its input every time it
runs, at any depth of subgraph and even in a run that later fails. No tensor is kept or copied.
"""

from collections.abc import Mapping
from itertools import count
from typing import Any

import onnx

from onnx_export.model.protos import all_graphs, copy_of
from onnx_export.report.value_info import (
    MapInfo,
    OptionalInfo,
    SequenceInfo,
    TensorInfo,
    ValueInfo,
    dtype_name,
    layers,
    leaf,
    runtime_dtype,
    with_leaf,
)

PROBE_PREFIX = "gridwarp_probe_"
_WITHOUT_SHAPE_KERNEL = ("int4", "int2", "e2m1fn", "e2m3fn", "e3m2fn", "e8m0fnu")

#: By probe number, the type name and shape seen at each execution; None for a container.
Trace = dict[int, list[tuple[str, tuple[int, ...]] | None]]


class Probes:
    """`model` is a copy with probes. `kinds` tells, by key, which values are containers."""

    def __init__(self, model: onnx.ModelProto, kinds: Mapping[str, ValueInfo]) -> None:
        self.model = copy_of(model)
        self._kinds = kinds
        self._keys: list[str] = []
        self._serial = count()
        if all(opset.domain for opset in self.model.opset_import):
            self.model.opset_import.add(domain="", version=13)
        main = self.model.graph
        outputs = {value.name for value in main.output}
        for graph in list(all_graphs(self.model)):
            keys = [key for node in graph.node for key in node.output if key]
            for key in keys if graph is main else [*(value.name for value in graph.input), *keys]:
                kind = kinds.get(key)
                if graph is not main:
                    if _can_probe(kind):
                        self._probe(graph, key, key, kind)
                elif isinstance(kind, TensorInfo | None) and _can_probe(kind):
                    self._probe(graph, key, key, kind)
                elif key not in outputs:
                    main.output.add(name=key)  # seen whole, with every item

    def read(self, trace: Trace) -> dict[str, list[ValueInfo]]:
        """By key, the value's info each time it was computed."""
        seen: dict[str, list[ValueInfo]] = {}
        for number, events in trace.items():
            key = self._keys[number]
            infos = {event: self._info(event, self._kinds.get(key)) for event in set(events)}
            seen.setdefault(key, []).extend(infos[event] for event in events)
        return seen

    @staticmethod
    def _info(event: tuple[str, tuple[int, ...]] | None, kind: ValueInfo | None) -> ValueInfo:
        expected = leaf(kind).dtype
        if event is None:
            return with_leaf(kind, TensorInfo(expected, None))
        dtype = runtime_dtype(event[0])
        # Without a half-precision kernel, onnxruntime quietly computes in float32.
        if dtype is None or (dtype_name(dtype), dtype_name(expected)) == ("float32", "float16"):
            dtype = expected
        return with_leaf(kind, TensorInfo(dtype, event[1]))

    def _probe(self, graph: onnx.GraphProto, key: str, name: str, kind: ValueInfo | None) -> None:
        """Probe `name`: the value `key`, or a part of it. A sequence's parts are its two ends."""
        if not isinstance(kind, SequenceInfo | OptionalInfo):
            self._add(graph, "Shape", [name], probe_of=key)
            return
        present, absent = onnx.GraphProto(name="present"), onnx.GraphProto(name="absent")
        if isinstance(kind, OptionalInfo):
            condition = self._add(graph, "OptionalHasElement", [name], probe_of=key)
            parts = [self._add(present, "OptionalGetElement", [name])]
        else:
            length = self._add(graph, "SequenceLength", [name], probe_of=key)
            condition = self._add(graph, "Cast", [length], to=onnx.TensorProto.BOOL)
            parts = [
                self._add(present, "SequenceAt", [name, self._constant(present, end)])
                for end in (0, -1)
            ]
        for part in parts:
            self._probe(present, key, part, kind.element)
        for branch in (present, absent):
            branch.output.add(name=self._constant(branch, 0))
        self._add(graph, "If", [condition], then_branch=present, else_branch=absent)

    def _constant(self, graph: onnx.GraphProto, value: int) -> str:
        tensor = onnx.helper.make_tensor("", onnx.TensorProto.INT64, [], [value])
        return self._add(graph, "Constant", [], value=tensor)

    def _add(
        self,
        graph: onnx.GraphProto,
        op_type: str,
        inputs: list[str],
        probe_of: str | None = None,
        **attributes: Any,
    ) -> str:
        name = output = f"gridwarp_aid_{next(self._serial)}"
        if probe_of is not None:
            name = f"{PROBE_PREFIX}{len(self._keys)}"
            self._keys.append(probe_of)
        node = graph.node.add(name=name, op_type=op_type, input=inputs, output=[output])
        node.attribute.extend(onnx.helper.make_attribute(*entry) for entry in attributes.items())
        return output


def _can_probe(kind: ValueInfo | None) -> bool:
    """No op looks into a map, and onnxruntime has no `Shape` for the narrowest types."""
    is_map = any(isinstance(layer, MapInfo) for layer in layers(kind))
    return not is_map and not dtype_name(leaf(kind).dtype).endswith(_WITHOUT_SHAPE_KERNEL)
