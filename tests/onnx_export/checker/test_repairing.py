import numpy as np
import pytest

from onnx_export import ModelError, TensorInfo, check, repair, value_infos
from tests.support.onnx_models import RELU, function, model


def test_repair_keeps_what_was_true_and_what_is_dynamic():
    text = "g (float[N, W] x) => (float[4, W] y) <double[N, 6] a> { a = Relu(x)  y = Neg(a) }"
    infos = value_infos(repair(model(text), {"x": np.ones((4, 6), np.float32)}))
    assert infos["a"] == infos["y"] == TensorInfo("float32", ("N", "W"))


def test_repair_does_not_fix_a_size_that_only_happened_to_stay_the_same():
    text = """g (float[L] x) => (float[3] y) <int64[1] a = {0}, int64[1] b = {8}> {
        y = Slice(x, a, b) }"""
    assert check(repair(model(text)), dims={"L": [2, 50]}).findings == []


def test_repair_makes_a_function_true_of_all_its_calls():
    text = (
        "g (float[2] x, float[3] z) => (float[2] a, float[3] b) { a = local.F(x)  b = local.F(z) }"
    )
    text += function("F (p) => (q) <float[2] t> { t = Relu(p)  q = Neg(t) }")
    assert check(repair(model(text))).findings == []


def test_repair_leaves_a_sound_model_as_it_is():
    assert repair(model(RELU)) == model(RELU)


def test_repair_refuses_a_model_that_does_not_run():
    with pytest.raises(ModelError, match="Nope"):
        repair(model(RELU.replace("Relu", "local.Nope")))
