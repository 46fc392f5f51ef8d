import numpy as np
import onnx_ir as ir
import pytest

from onnx_export.exporter.capture.placeholders import torch_spec
from onnx_export.rewrite.passes.expand_samplers import expand_samplers
from onnx_export.rewrite.targets import TARGETS
from tests.support.onnx_models import model
from tests.support.runtimes import onnxruntime_runner, operators


@pytest.mark.parametrize(
    ("target", "guard", "natives"),
    [("onnxruntime", False, 1), ("onnxruntime", True, 1), ("portable", True, 0)],
)
def test_a_placeholder_becomes_standard_nodes(target, guard, natives):
    text = """g (float[1, 1, 1, 2] x, float[1, 1, 2, 2] grid) => (float[1, 1, 1, 2] y) {
        y = gridwarp.Pull(x, grid) }"""
    graph = ir.from_proto(model(text))
    spec = torch_spec(rank=2, mode=0, padding=0, align_corners=True)  # linear, with zeros outside
    graph.graph[0].attributes.add(ir.AttrString("spec", spec.encode()))
    (sampler,) = expand_samplers(graph, TARGETS[target], guard=guard)
    assert (sampler.spec, sampler.result) == (spec, graph.graph.outputs[0])
    proto = ir.to_proto(graph)
    assert operators(proto)["GridSample"] == natives
    assert (operators(proto).total() > 1) == guard
    feed = {"x": np.float32([[[[10, 20]]]]), "grid": np.float32([[[[0, 0], [2, 0]]]])}
    assert onnxruntime_runner(proto)(feed)[0].ravel().tolist() == [15, 10]
