"""Builds a `Program` from a model.

onnx's own inliner will not do: findings and repairs need to know where each value was declared.
"""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import onnx

from onnx_export.model.contradictions import contradiction
from onnx_export.model.limits import MAX_CALL_DEPTH, enforce_limits, function_id
from onnx_export.model.loading import MAX_NESTING, ModelError
from onnx_export.model.ordering import sorted_indices
from onnx_export.model.program import Program, Site, Step
from onnx_export.model.protos import subgraphs
from onnx_export.report.kinds import make_finding
from onnx_export.report.value_info import from_proto, leaf, to_proto


def build_program(model: onnx.ModelProto) -> Program:
    """Rebuild `model`, or raise `ModelError` if it has a cycle or is past a limit."""
    enforce_limits(model)
    return _Builder(model).program


@dataclass(frozen=True)
class _Scope:
    path: str
    keys: ChainMap[str, str]
    annotations: dict[str, list[onnx.TypeProto]]
    attributes: dict[str, onnx.AttributeProto]  # of the enclosing call
    nesting: int
    calls: int
    caller: str | None = None  # the name of the outermost call

    def name_of(self, node: onnx.NodeProto) -> str:
        return node.name if self.caller is None else self.caller


class _Builder:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.program = program = Program()
        self._functions = {function_id(function): function for function in model.functions}
        self._serial = count()
        self._labels: set[str] = set()
        graph = model.graph
        # The main graph keeps its names, so that one feed suits the original and this model.
        self._keys = {value.name for value in (*graph.input, *graph.initializer)}
        self._keys.update(name for node in graph.node for name in node.output)

        program.model.ir_version = model.ir_version
        opsets: dict[str, int] = {}
        for opset in (each for part in (model, *model.functions) for each in part.opset_import):
            opsets.setdefault("" if opset.domain == "ai.onnx" else opset.domain, opset.version)
        program.model.opset_import.extend(
            onnx.helper.make_opsetid(*entry) for entry in opsets.items()
        )
        self._graph(graph, program.model.graph, _Scope("", ChainMap(), {}, {}, -1, 0), "", None, [])

        main = {site.name: site for site in program.sites if not site.scope}
        for original, rebuilt in zip(graph.input, program.model.graph.input, strict=True):
            rebuilt.type.CopyFrom(original.type)
            if original.name not in program.initializers:
                program.inputs[original.name] = from_proto(original.type)
                main[original.name].role = "input"
            elif declared := from_proto(original.type):
                actual = program.initializers[original.name]
                if contradiction(declared, actual):  # onnxruntime would not load it
                    rebuilt.type.CopyFrom(to_proto(actual))
        program.outputs = [main[value.name] for value in graph.output if value.name in main]
        if not graph.output:
            self._fault(None, None, "the graph has no outputs", "declare its results as outputs")
        for site in program.outputs:
            site.role = "input" if site.role == "input" else "output"

    def _graph(
        self,
        graph: onnx.GraphProto,
        rebuilt: onnx.GraphProto,
        outer: _Scope,
        path: str,
        owner: onnx.NodeProto | None,
        arguments: list[str],
    ) -> None:
        if outer.nesting >= MAX_NESTING:  # loading does not count nesting through calls
            raise ModelError(f"subgraphs are nested past the limit of {MAX_NESTING} levels")
        annotations = _by_name([*graph.input, *graph.output, *graph.value_info])
        keys = outer.keys.new_child()
        scope = _Scope(
            path, keys, annotations, outer.attributes, outer.nesting + 1, outer.calls, outer.caller
        )
        rebuilt.name = graph.name or "graph"
        for position, value in enumerate(graph.input):
            paired = len(arguments) == len(graph.input)
            parents = arguments[position : position + 1] if paired else arguments
            site = self._define(value.name, scope, path or None, parents)
            entry = rebuilt.input.add(name=site.key)
            if owner is not None and owner.op_type == "Loop" and position < 2:
                entry.type.CopyFrom(_loop_header_type(value.type, position))
        for tensor in graph.initializer:
            copy = rebuilt.initializer.add()
            copy.CopyFrom(tensor)
            copy.name = self._initializer(tensor.name, tensor.data_type, tensor.dims, scope)
            self.program.constants[copy.name] = copy
        for sparse in graph.sparse_initializer:
            key = self._initializer(sparse.values.name, sparse.values.data_type, sparse.dims, scope)
            rebuilt.sparse_initializer.append(sparse)
            rebuilt.sparse_initializer[-1].values.name = key
        self._nodes(graph.node, rebuilt, scope, {})
        for name in annotations:
            if name in scope.keys and name not in scope.keys.maps[0]:  # annotates an outer value
                self._site(name, scope.keys[name], scope, path)
        for value in graph.output:
            rebuilt.output.add(name=self._use(value.name, scope, value.name, path or None))

    def _initializer(self, name: str, data_type: int, dims: Sequence[int], scope: _Scope) -> str:
        if name not in scope.keys.maps[0]:
            self._define(name, scope, scope.path or None, []).role = "initializer"
        key = scope.keys[name]
        self.program.initializers[key] = leaf(
            from_proto(onnx.helper.make_tensor_type_proto(data_type, dims))
        )
        return key

    def _nodes(
        self,
        nodes: Sequence[onnx.NodeProto],
        rebuilt: onnx.GraphProto,
        scope: _Scope,
        results: dict[str, str],
    ) -> None:
        """`results` has the keys that a caller chose for a function's outputs."""
        for index in sorted_indices(nodes):
            node = nodes[index]
            path = _join(scope.path, node.name or f"{node.op_type}#{index}")
            value = next(filter(None, node.output), None)
            inputs = [name and self._use(name, scope, value, path) for name in node.input]
            outputs = [
                name and (results.get(name) or self._new_key(name, scope)) for name in node.output
            ]
            attributes = list(_resolved(node, scope.attributes))
            if function_id(node) in self._functions:
                self._call(node, inputs, outputs, attributes, rebuilt, scope, path)
            else:
                proto = self._node(rebuilt, node.op_type, inputs, outputs)
                step = Step(proto, path, value, scope.name_of(node))
                step.proto.domain = "" if node.domain == "ai.onnx" else node.domain
                self._add_step(step, attributes, scope)
            for name, key in zip(node.output, outputs, strict=True):
                if name:
                    self._bind(name, key, scope, path)

    def _node(
        self, graph: onnx.GraphProto, op_type: str, inputs: list[str], outputs: list[str]
    ) -> onnx.NodeProto:
        name = f"gridwarp_node_{next(self._serial)}"
        return graph.node.add(name=name, op_type=op_type, input=inputs, output=outputs)

    def _add_step(self, step: Step, attributes: list[onnx.AttributeProto], scope: _Scope) -> None:
        node, program = step.proto, self.program
        node.attribute.extend(attributes)
        parents = list(filter(None, node.input))
        for (name, original), (_, body) in zip(
            subgraphs(attributes), subgraphs(node.attribute), strict=True
        ):
            body.Clear()
            self._graph(original, body, scope, _join(step.path, name), node, list(node.input))
            parents += [value.name for value in body.output]
        program.steps[node.name] = step
        for key in filter(None, node.output):
            program.producers[key], program.parents[key] = step, parents
            if node.op_type == "Constant" and attributes and attributes[0].HasField("t"):
                program.constants[key] = node.attribute[0].t

    def _call(
        self,
        node: onnx.NodeProto,
        inputs: list[str],
        outputs: list[str],
        attributes: list[onnx.AttributeProto],
        rebuilt: onnx.GraphProto,
        caller: _Scope,
        call_path: str,
    ) -> None:
        function = self._functions[function_id(node)]
        if caller.calls >= MAX_CALL_DEPTH:
            raise ModelError(f"function calls are nested past the limit of {MAX_CALL_DEPTH} levels")
        path = _join(call_path, function.name)
        given = {
            attribute.name: attribute for attribute in (*function.attribute_proto, *attributes)
        }
        # A graph passed as an attribute may read the caller's values, so those stay visible.
        keys = caller.keys.new_child()
        annotations, call = _by_name(function.value_info), caller.name_of(node)
        scope = _Scope(path, keys, annotations, given, caller.nesting, caller.calls + 1, call)
        for position, name in enumerate(function.input):
            keys[name] = inputs[position] if position < len(inputs) else ""
            if keys[name]:
                self._site(name, keys[name], scope, path)
        results = [(name, key) for name, key in zip(function.output, outputs, strict=False) if key]
        self._nodes(function.node, rebuilt, scope, dict(results))
        for name, key in results:
            if (source := self._use(name, scope, name, path)) != key:
                identity = self._node(rebuilt, "Identity", [source], [key])
                self._add_step(Step(identity, path, name, call), [], scope)

    def _new_key(self, name: str, scope: _Scope) -> str:
        key = name
        while scope.path and key in self._keys:
            key = f"{name}~{next(self._serial)}"
        self._keys.add(key)
        return key

    def _define(self, name: str, scope: _Scope, node: str | None, parents: list[str]) -> Site:
        key = self._new_key(name, scope)
        self.program.parents[key] = list(filter(None, parents))
        return self._bind(name, key, scope, node)

    def _bind(self, name: str, key: str, scope: _Scope, node: str | None) -> Site:
        if name in scope.keys.maps[0]:
            self._fault(
                name, node, f"{name!r} is defined twice", "give each value a name of its own"
            )
        scope.keys[name] = key
        return self._site(name, key, scope, node)

    def _site(self, name: str, key: str, scope: _Scope, node: str | None) -> Site:
        label = _join(scope.path, name)
        while label in self._labels:
            label = f"{_join(scope.path, name)}~{next(self._serial)}"
        self._labels.add(label)
        site = Site(
            name, key, label, node, scope.path, "intermediate", scope.annotations.get(name, [])
        )
        self.program.sites.append(site)
        return site

    def _use(self, name: str, scope: _Scope, value: str | None, node: str | None) -> str:
        if name not in scope.keys:
            message = f"{name!r} is used but never defined"
            self._fault(value, node, message, "add the input or node that makes it")
        return scope.keys.get(name, name)

    def _fault(self, value: str | None, node: str | None, message: str, fix: str) -> None:
        self.program.faults.append(make_finding("invalid-model", message, value, node, fix=fix))


def _join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


def _by_name(values: Sequence[onnx.ValueInfoProto]) -> dict[str, list[onnx.TypeProto]]:
    types: dict[str, list[onnx.TypeProto]] = {}
    for value in values:
        if value.type.WhichOneof("value"):
            types.setdefault(value.name, []).append(value.type)
    return types


def _loop_header_type(declared: onnx.TypeProto, position: int) -> onnx.TypeProto:
    """A loop's counter and condition are scalars or vectors of one, as the body declares them."""
    data_type = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)[position]
    return onnx.helper.make_tensor_type_proto(
        data_type, [1] if declared.tensor_type.shape.dim else []
    )


def _resolved(
    node: onnx.NodeProto, given: dict[str, onnx.AttributeProto]
) -> Iterator[onnx.AttributeProto]:
    """The node's attributes, with references to those of the enclosing call filled in."""
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            yield attribute
        elif attribute.ref_attr_name in given:
            filled = onnx.AttributeProto()
            filled.CopyFrom(given[attribute.ref_attr_name])
            filled.name = attribute.name
            yield filled
