"""A model in the form for analysis: functions inlined, nodes sorted, names unique, no types."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import onnx

from onnx_export.model.protos import all_graphs, copy_of
from onnx_export.report.findings import Finding, ValueViews
from onnx_export.report.kinds import make_finding
from onnx_export.report.value_info import TensorInfo, ValueInfo, from_proto, leaf

NODE_ID = re.compile(r"gridwarp_node_\d+")
Infos = Mapping[str, ValueInfo | None]  # by key


@dataclass(eq=False)
class Site:
    """A value under the name that one graph or function call has for it.

    A call's argument or result has two sites: one in the caller and one in the function.
    """

    name: str
    key: str  # its name in the rebuilt model
    label: str  # its name in a report: unique, with the path
    node: str | None
    scope: str  # the path of its graph or call; empty for the main graph
    role: Literal["input", "output", "initializer", "intermediate"]
    #: These belong to the original model, so writing to them repairs it.
    annotations: list[onnx.TypeProto]

    @cached_property
    def declarations(self) -> list[ValueInfo]:
        """What each annotation states."""
        return [info for info in map(from_proto, self.annotations) if info is not None]

    @cached_property
    def declared(self) -> ValueInfo | None:
        """The first declaration with a shape, or else the first."""
        return min(self.declarations, key=lambda info: leaf(info).shape is None, default=None)

    def finding(self, kind: str, message: str, **options: Any) -> Finding:
        """A finding at this value. The options are those of `make_finding`."""
        return make_finding(kind, message, self.name, self.node, **options)


@dataclass(eq=False)
class Step:
    """A node of the rebuilt model."""

    proto: onnx.NodeProto
    path: str
    value: str | None  # the original name of its first output
    name: str  # the original node's; within a function, that of the outermost call


@dataclass
class Program:
    """The rebuilt model, in which only the main inputs have types, with links to the original."""

    model: onnx.ModelProto = field(default_factory=onnx.ModelProto)
    sites: list[Site] = field(default_factory=list)  # in topological order
    steps: dict[str, Step] = field(default_factory=dict)  # by the rebuilt node's name
    producers: dict[str, Step] = field(default_factory=dict)
    parents: dict[str, list[str]] = field(default_factory=dict)  # by key, in topological order
    constants: dict[str, onnx.TensorProto] = field(default_factory=dict)
    initializers: dict[str, TensorInfo] = field(default_factory=dict)
    inputs: dict[str, ValueInfo | None] = field(default_factory=dict)  # those that must be fed
    outputs: list[Site] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)  # names that are undefined or defined twice

    def annotated(self, annotation: Callable[[Site], onnx.TypeProto | None]) -> onnx.ModelProto:
        """A copy of the rebuilt model with the given annotations."""
        types = {site.key: proto for site in self.sites if (proto := annotation(site)) is not None}
        model = copy_of(self.model)
        for graph in all_graphs(model):
            boundary = [*graph.input, *graph.output]
            for value in boundary:
                if value.name in types and not value.HasField("type"):
                    value.type.CopyFrom(types[value.name])
            named = {value.name for value in boundary}
            for key in (key for node in graph.node for key in node.output):
                if key in types and key not in named:
                    graph.value_info.add(name=key).type.CopyFrom(types[key])
        return model

    def as_declared(self) -> onnx.ModelProto:
        """A copy of the rebuilt model with the original's annotations."""
        return self.annotated(lambda site: site.annotations[0] if site.annotations else None)

    def table(self, inferred: Infos, observed: Infos) -> dict[str, ValueViews]:
        """The `values` of a report."""
        return {
            x.label: ValueViews(
                x.name, x.node, x.role, x.declared, inferred.get(x.key), observed.get(x.key)
            )
            for x in self.sites
        }

    def step_in(self, message: str) -> Step | None:
        """The innermost node that an error message about the rebuilt model names."""
        names = reversed(NODE_ID.findall(message))
        return next((self.steps[name] for name in names if name in self.steps), None)
