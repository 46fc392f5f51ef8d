import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from onnx_export import (
    MapInfo,
    OptionalInfo,
    SequenceInfo,
    ShapeInferenceOptions,
    TensorInfo,
    check,
    value_infos,
)
from onnx_export.report.expressions import evaluate
from onnx_export.report.value_info import from_proto, runtime_dtype, to_proto
from tests.support.faults import call, growing_loop, zip_map
from tests.support.onnx_models import model


@pytest.mark.parametrize("code", sorted(helper.get_all_tensor_dtypes()))
def test_every_element_type_survives_the_way_from_and_to_a_proto(code):
    proto = helper.make_tensor_type_proto(code, [2, "n", None])
    info = from_proto(proto)
    assert info == TensorInfo(helper.tensor_dtype_to_np_dtype(code), (2, "n", None))
    assert to_proto(info) == proto
    assert runtime_dtype(TensorProto.DataType.Name(code)) is info.dtype


def test_an_unknown_element_type_is_named():
    with pytest.raises(ValueError, match=r"dtype must be .* got 999"):
        TensorInfo(999, ())


def test_containers_nest():
    scores = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(1, None))
    proto = helper.make_optional_type_proto(helper.make_sequence_type_proto(scores))
    info = from_proto(proto)
    assert info == OptionalInfo(SequenceInfo(MapInfo("string", TensorInfo("float32", None))))
    assert str(info) == "optional<sequence<map<string, float32[...]>>>"
    assert to_proto(info) == proto


def test_unknowns_differ_from_knowns():
    assert TensorInfo(None, ()) != TensorInfo("float64", ())
    assert TensorInfo("float32", None) != TensorInfo("float32", ())
    unknown = helper.make_tensor_type_proto(1, [-1, "?", 0])
    assert from_proto(unknown).shape == (None, None, 0)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("bool", bool),
        ("uint16", np.uint16),
        ("double", np.float64),
        ("string", object),
        ("float16", np.float16),
        ("bfloat16", ml_dtypes.bfloat16),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
        ("int4", ml_dtypes.int4),
    ],
)
def test_types_are_fed_observed_and_returned(name, dtype):
    text = f"g ({name}[N, 3] x) => ({name}[N, 3] y) {{ a = Transpose(x)  y = Transpose(a) }}"
    report = check(model(text, 21), dims={"N": 5}, reference=lambda x: x, rtol=0, atol=0)
    assert report.ok
    assert report.values["a"].observed == TensorInfo(dtype, (3, 5))


def test_half_precision_is_seen_although_the_cpu_computes_in_single():
    text = "g (float16[3] x) => (float16[3] y) <float16[3] a> { a = Softsign(x)  y = Relu(a) }"
    assert check(model(text)).values["a"].observed == TensorInfo("float16", (3,))


def test_containers_are_observed():
    report = check(model(zip_map("seq(map(int64, float))")))
    assert report.values["y"].observed == SequenceInfo(MapInfo("int64", TensorInfo("float32", ())))
    text = """g (optional(float[2]) x) => (bool y, seq(int32[?]) e) {
        y = OptionalHasElement(x)  e = SequenceEmpty<dtype = 6>() }"""
    report = check(model(text, 18), [{"x": None}, {"x": np.ones(2, np.float32)}])
    assert report.findings == []
    assert report.values["x"].observed == OptionalInfo(TensorInfo("float32", (2,)))
    assert report.values["e"].observed == SequenceInfo(TensorInfo("int32", None))


def test_a_map_input_is_made_up():
    text = """g (map(int64, float) x) => (float[1, 2] y) {
        y = ai.onnx.ml.DictVectorizer<int64_vocabulary = [0, 2]>(x) }"""
    assert check(model(text), reference=lambda x: np.float32([[x[0], x[2]]])).ok


def test_value_infos_reach_into_subgraphs_and_functions():
    infos = value_infos(model(growing_loop("float[?, 5]")))
    assert infos["n"] == TensorInfo("int64", ())
    assert infos["Loop#0/body/a"].shape[1] == 5
    assert value_infos(model(call("float[]")))["F#0/F/a"] == TensorInfo("float32", ("N", 5))


def test_check_type_holds_nodes_to_their_type_constraints():
    mixed = model("g (float[2] a, int64[2] b) => (float[2] y) { y = Add(a, b) }")
    assert "y" in value_infos(mixed, ShapeInferenceOptions(error_mode=1))
    with pytest.raises(onnx.shape_inference.InferenceError, match="inconsistent type"):
        value_infos(mixed, ShapeInferenceOptions(check_type=True, error_mode=1))


def test_error_mode_makes_a_failed_node_an_error():
    unequal = model(
        "g (float[2] a, float[3] b) => (float[?] y) { [sum] c = Add(a, b)  y = Neg(c) }"
    )
    assert "c" not in value_infos(unequal)
    with pytest.raises(onnx.shape_inference.InferenceError, match="sum"):
        value_infos(unequal, ShapeInferenceOptions(error_mode=1))


def test_data_propagation_follows_a_computed_shape():
    like = model("""g (float[N, 7] x) => (float[?, ?] y) {
        s = Shape(x)  c = ConstantOfShape(s)  y = Neg(c) }""")
    propagating = ShapeInferenceOptions(enable_data_propagation=True)
    assert value_infos(like, propagating)["c"].shape == ("N", 7)
    assert value_infos(like)["c"].shape[1] != 7
    assert check(like).values["c"].inferred.shape == ("N", 7)
    assert check(like, options=ShapeInferenceOptions()).values["c"].inferred.shape[1] != 7


def test_an_option_out_of_range_is_refused():
    with pytest.raises(ValueError, match="error_mode must be 0 or 1"):
        ShapeInferenceOptions(error_mode=2)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2*h + 1", 15),
        ("(((h - 1)//2)) + 1", 4),
        ("floor(h/2)*ceiling(w/3)", 12),
        ("Max(1, Mod(w, h))", 3),
        ("CeilToInt(IntTrueDiv(w, 4))", 3),
        ("floor(0.7*w)", 7),
        ("h + other", None),
        ("batch size", None),
        ("h // 0", None),
        ("9**9**9**9", None),
        ("print(h)", None),
        ("-" * 1900 + "h", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_size_expressions(text, value):
    assert evaluate(text, {"h": 7, "w": 10}) == value
