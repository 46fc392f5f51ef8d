import math

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_export.rewrite.passes.set_opset import set_opset
from tests.support.onnx_models import model
from tests.support.runtimes import onnxruntime_runner, operators


def moved(text, old, new):
    set_opset(graph := ir.from_proto(model(text, old)), new)
    assert graph.opset_imports[""] == new
    onnx.checker.check_model(proto := ir.to_proto(graph), full_check=True)
    return proto


@pytest.mark.parametrize(
    ("nodes", "old", "new"),
    [
        ("y = ReduceMax<axes = [1]>(x)", 13, 20),
        ("a = Constant<value_ints = [1]>()  y = ReduceMax(x, a)", 20, 16),
    ],
    ids=["up", "down"],
)
def test_axes_move_between_an_attribute_and_an_input(nodes, old, new):
    proto = moved(f"g (float[2, 2] x) => (float[2, 1] y) {{ {nodes} }}", old, new)
    assert onnxruntime_runner(proto)({"x": np.float32([[1, 2], [4, 3]])})[0].tolist() == [[2], [4]]


def test_an_operator_that_did_not_exist_becomes_its_definition():
    proto = moved("g (float[1] x) => (float[1] y) { y = Gelu(x) }", 20, 16)
    assert "Gelu" not in operators(proto)
    (y,) = onnxruntime_runner(proto)({"x": np.float32([1])})
    assert y[0] == pytest.approx((1 + math.erf(math.sqrt(0.5))) / 2)


def test_an_operator_without_a_definition_is_named():
    with pytest.raises(ValueError, match=r"BitwiseNot at 'y'.*needs opset 18"):
        moved("g (int32[1] x) => (int32[1] y) { y = BitwiseNot(x) }", 18, 16)
