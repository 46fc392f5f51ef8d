import numpy as np
import onnx_ir as ir

from onnx_export.rewrite.passes.tidy import tidy
from tests.support.onnx_models import model
from tests.support.runtimes import onnxruntime_runner, operators


def test_constants_are_folded_and_weights_are_not():
    text = """g (float[2] x) => (float[2] y)
        <float[2] w = {1, 2}, float[2] spare = {0, 0}, float two = {2}, float three = {3}> {
        six = Mul(two, three)  scaled = Mul(w, six)  same = Identity(x)  y = Add(same, scaled) }"""
    tidy(graph := ir.from_proto(model(text)), {"w", "spare"})
    proto = ir.to_proto(graph)
    assert operators(proto) == {"Mul": 1, "Add": 1}
    assert [tensor.name for tensor in proto.graph.initializer] == ["w"]
    assert [value.name for value in proto.graph.input] == ["x"]
    assert onnxruntime_runner(proto)({"x": np.float32([1, 1])})[0].tolist() == [7, 13]
