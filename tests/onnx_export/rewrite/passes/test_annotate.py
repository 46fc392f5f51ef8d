import onnx_ir as ir

from onnx_export.rewrite.passes.annotate import all_values, annotate, name_sizes
from tests.support.onnx_models import model


def shapes(graph):
    return {
        value.name: [size if isinstance(size, int) else size.value for size in value.shape]
        for value in all_values(graph)
    }


def test_inner_values_get_shapes_and_a_size_that_inference_cannot_name_stays_unnamed():
    text = "g (float[N, 3] x) => (int64[2, ?] y) { t = Transpose(x)  a = NonZero(t)  y = Neg(a) }"
    annotate(graph := ir.from_proto(model(text)))
    assert shapes(graph) == {"x": ["N", 3], "t": [3, "N"], "a": [2, None], "y": [2, None]}


def test_torchs_symbols_become_the_users_names_also_in_expressions():
    text = """g (float[s0, s1, s2] x) => (float["2*s0", "s1 + 1", "s2//2", "s0*s3"] y) {
        y = Identity(x) }"""
    name_sizes(graph := ir.from_proto(model(text)), {"s0": "batch", "s2": "my width"}, {"s1": 4})
    assert shapes(graph) == {"x": ["batch", 4, "my width"], "y": ["2*batch", 5, None, None]}
