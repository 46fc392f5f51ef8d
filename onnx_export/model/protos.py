"""Walks over the nested parts of an ONNX model."""

from collections.abc import Iterable, Iterator

import onnx


def subgraphs(attributes: Iterable[onnx.AttributeProto]) -> Iterator[tuple[str, onnx.GraphProto]]:
    """The graphs that a node's attributes hold directly, each with its attribute's name."""
    for attribute in attributes:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        for index, graph in enumerate(attribute.graphs):
            yield f"{attribute.name}[{index}]", graph


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes and those in their subgraphs, at any depth."""
    for node in nodes:
        yield node
        for _, graph in subgraphs(node.attribute):
            yield from all_nodes(graph.node)


def model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node of a model, those of local functions included."""
    yield from all_nodes(model.graph.node)
    for function in model.functions:
        yield from all_nodes(function.node)


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    """The main graph and every subgraph."""
    yield model.graph
    for node in model_nodes(model):
        for _, graph in subgraphs(node.attribute):
            yield graph


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every stored tensor: initializers and attributes, dense and sparse."""
    sparse: list[onnx.SparseTensorProto] = []
    for graph in all_graphs(model):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    attributes = [attribute for node in model_nodes(model) for attribute in node.attribute]
    attributes += [
        attribute for function in model.functions for attribute in function.attribute_proto
    ]
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
        yield from attribute.tensors
        sparse += attribute.sparse_tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    """A deep copy, which shares no memory with the original."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy
