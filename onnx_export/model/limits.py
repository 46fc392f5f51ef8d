"""The limits past which a model is refused before anything runs."""

import math

import onnx

from onnx_export.model.loading import MAX_NESTING, ModelError
from onnx_export.model.protos import all_graphs, all_nodes, all_tensors, model_nodes
from onnx_export.report.value_info import from_proto, layers, leaf

MAX_CALL_DEPTH = 64
MAX_NODES = 1_000_000  # after local functions are inlined
MAX_RANK = 64
MAX_ELEMENTS = 2**40
MAX_MADE_INPUT_BYTES = 2**30

FunctionId = tuple[str, str, str]


def function_id(proto: onnx.NodeProto | onnx.FunctionProto) -> FunctionId:
    """What a call and the function that it calls have in common."""
    return (
        proto.domain,
        proto.op_type if isinstance(proto, onnx.NodeProto) else proto.name,
        proto.overload,
    )


def enforce_limits(model: onnx.ModelProto) -> None:
    """Refuse absurd sizes, names that are not text, and functions that recurse or explode."""
    values = [value for function in model.functions for value in function.value_info]
    names = [opset.domain for part in (model, *model.functions) for opset in part.opset_import]
    for function in model.functions:
        names += [function.name, *function.input, *function.output]
    for graph in all_graphs(model):
        names.append(graph.name)
        values += [*graph.input, *graph.output, *graph.value_info]
    names += [value.name for value in values]
    for value in values:
        info = from_proto(value.type)
        if len(list(layers(info))) > MAX_NESTING:
            raise ModelError(
                f"the type of {value.name!r} is nested past the limit of {MAX_NESTING} levels"
            )
        _limit_shape(
            value.name, [size if isinstance(size, int) else 1 for size in leaf(info).shape or ()]
        )
    for tensor in all_tensors(model):
        names.append(tensor.name)
        _limit_shape(tensor.name, list(tensor.dims))
    for node in model_nodes(model):
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        names += [attribute.name for attribute in node.attribute]
    for name in names:
        if not isinstance(name, str):
            raise ModelError(f"the model is corrupt: the name {name!r} is not UTF-8 text")
    if _inlined_size(model) > MAX_NODES:
        raise ModelError(
            f"with its functions inlined, the model is past the limit of {MAX_NODES:,} nodes"
        )


def _limit_shape(name: str, sizes: list[int]) -> None:
    if len(sizes) > MAX_RANK:
        raise ModelError(
            f"{name!r} is declared with {len(sizes)} axes, past the limit of {MAX_RANK}"
        )
    if math.prod(max(size, 1) for size in sizes) > MAX_ELEMENTS:
        raise ModelError(
            f"{name!r} is declared with sizes {sizes}, past the limit of 2**40 elements"
        )


def _inlined_size(model: onnx.ModelProto) -> int:
    functions = {function_id(function): function for function in model.functions}
    sizes: dict[FunctionId, int] = {}

    def size_of(node: onnx.NodeProto, callers: tuple[FunctionId, ...]) -> int:
        callee = function_id(node)
        if callee not in functions:
            return 1
        if callee in callers:
            raise ModelError(f"the model has a cycle: function {node.op_type!r} calls itself")
        if len(callers) >= MAX_CALL_DEPTH:
            raise ModelError(f"function calls are nested past the limit of {MAX_CALL_DEPTH} levels")
        if callee not in sizes:
            sizes[callee] = 1 + sum(
                size_of(part, (*callers, callee)) for part in all_nodes(functions[callee].node)
            )
        return sizes[callee]

    return sum(size_of(node, ()) for node in all_nodes(model.graph.node))
