import numpy as np
import onnx_ir as ir
import pytest

from onnx_export.rewrite.passes.rename import rename_ends
from tests.support.onnx_models import model
from tests.support.runtimes import onnxruntime_runner

TWO = """g (float[2] a, float[2] b) => (float[2] p, float[2] q) <float[2] w = {1, 2}> {
    image = Add(a, w)  p = Neg(image)  q = Neg(b) }"""


def test_ends_are_named_and_an_inner_value_gives_way():
    rename_ends(renamed := ir.from_proto(model(TWO)), ["image"], ["output_1"])
    assert [value.name for value in renamed.graph.inputs] == ["image", "b"]
    assert [value.name for value in renamed.graph.outputs] == ["output_1", "output_1_"]
    feed = {"image": np.float32([1, 1]), "b": np.float32([5, 6])}
    results = onnxruntime_runner(ir.to_proto(renamed))(feed)
    assert [x.tolist() for x in results] == [[-2, -3], [-5, -6]]


@pytest.mark.parametrize(
    ("names", "words"),
    [(["w"], "such a weight"), (["b", "a"], "in the order a, b"), (list("xyz"), "has 3 names")],
)
def test_names_that_cannot_be_had(names, words):
    with pytest.raises(ValueError, match=words):
        rename_ends(ir.from_proto(model(TWO)), names, [])
